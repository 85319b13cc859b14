// Graph capture: work that is recorded once and replayed many times. A graph keeps alive all the
// memory that its work touches, temporaries included, so a replay allocates nothing.
#pragma once

#include "core/runtime/task.h"

typedef struct Graph Graph;

// Until `graph_end`, the session's work is recorded instead of run.
Status graph_begin(Place *place, Graph **begun);
Status graph_end(Graph *graph);
Status graph_replay(Graph *graph);
void graph_destroy(Graph *graph);
// How a replay touches memory that is no temporary. Without `memory` if it does not.
Access graph_access(const Graph *graph, const Memory *memory);
// Whether a tensor that it uses has been freed, or moved by a resize.
bool graph_is_stale(const Graph *graph);

// Where each replay finds the generator as it is then, and the count of draws recorded so far.
Status graph_generator(Recorder *recording, const Generator **at_replay, uint64_t **draws);

// Scratch for work that is composed of several tasks. All such work in a graph shares it.
Status graph_workspace(Recorder *recording, size_t bytes, Memory **owned);
