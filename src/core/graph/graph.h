// Graph capture: work that is recorded once, optimised, and replayed many times. A graph keeps
// alive all the memory that its work touches, so a replay allocates nothing.
#pragma once

#include "core/graph/sequence.h"

typedef struct Graph Graph;

// Until `graph_end`, the session's work is recorded instead of run.
Status graph_begin(Place *place, Graph **begun);
void graph_end(Graph *graph);
// Tensors that were made while recording and are released by now are its temporaries. Running out
// of memory loses nothing.
Status graph_build(Graph *graph);
Status graph_replay(Graph *graph);
void graph_destroy(Graph *graph);

// How a replay touches memory that is no temporary. Without `memory` if it does not.
Access graph_access(const Graph *graph, const Memory *memory);
// Whether a tensor that it uses has been freed, or moved by a resize.
bool graph_is_stale(const Graph *graph);

// Other memory for one replay, from an offset that is a multiple of 256. If the graph writes to
// either, it touches `actual` in no other way.
typedef struct {
  const Memory *recorded;
  Memory *actual;
  size_t offset;
} Substitute;

// It can for a tensor that was made while recording, unless other code was given its address.
bool graph_can_substitute(const Graph *graph, const Memory *recorded);
// This launches the steps one by one, so it suits a graph of a few long ones.
Status graph_replay_on(Graph *graph, const Substitute *substitutes, int count);

// Where each replay finds the generator as it is then, and the count of draws recorded so far.
Status graph_generator(Recorder *recording, const Generator **at_replay, uint64_t **draws);

// What a graph that is built has become.
typedef struct {
  const Sequence *sequence;
  int recorded, dropped; // operations
  int launches;          // a step may take several
  size_t arena_bytes;
  size_t result_bytes; // of the tensors that were made while recording, and outlived it
} GraphSummary;

GraphSummary graph_summary(const Graph *graph);
Text step_name(const Sequence *sequence, const Step *step); // "mul+add+relu"
