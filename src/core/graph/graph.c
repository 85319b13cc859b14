#include "core/graph/graph.h"

#include <stdlib.h>
#include <string.h>

#include "core/runtime/transfer.h"

// On the CPU, one recorded operation.
typedef struct Step {
  struct Step *next;
  const Operation *operation;
  Launch launch;
  Preparation preparation;
  _Alignas(max_align_t) char plan[];
} Step;

struct Graph {
  Recorder recorder; // first, so that the one is the other
  uint64_t serial;
  Stream *stream;
  void *handle;
  Step *steps, **next_step;

  Access *accesses; // each holds a reference; the first `named_count` belong to the user's tensors
  int access_count, access_capacity, named_count;
  Memory *scratch, *workspace, *generator; // among the accesses
  uint64_t draws;
};

static Status keep(Graph *graph, Access access) {
  Memory *memory = access.memory;
  if (!memory) return STATUS_OK;
  if (memory->recorded_in == graph->serial) {
    graph->accesses[memory->recorded_at].writes |= access.writes;
    return STATUS_OK;
  }
  if (graph->access_count == graph->access_capacity) {
    int capacity = 2 * graph->access_capacity + 16;
    Access *accesses = realloc(graph->accesses, capacity * sizeof *accesses);
    if (!accesses) return NO_HOST_MEMORY();
    graph->accesses = accesses;
    graph->access_capacity = capacity;
  }
  memory->recorded_in = graph->serial;
  memory->recorded_at = graph->access_count;
  graph->accesses[graph->access_count++] = (Access){memory_retain(memory), access.writes};
  return STATUS_OK;
}

static Status allocate_kept(Graph *graph, size_t bytes, Memory **kept) {
  OWNED_MEMORY memory = NULL;
  TRY(memory_create(graph->recorder.place, bytes, NULL, &memory));
  TRY(keep(graph, (Access){memory, true}));
  *kept = memory;
  return STATUS_OK;
}

// Recorded operations run one after another, so they can share their scratch.
static Status share(Graph *graph, Memory **shared, size_t bytes, Memory **owned) {
  if (!*shared || (*shared)->bytes < bytes) TRY(allocate_kept(graph, bytes, shared));
  *owned = memory_retain(*shared);
  return STATUS_OK;
}

static Status share_scratch(Recorder *recorder, size_t bytes, Memory **scratch) {
  return share((Graph *)recorder, &((Graph *)recorder)->scratch, bytes, scratch);
}

Status graph_workspace(Recorder *recording, size_t bytes, Memory **owned) {
  return share((Graph *)recording, &((Graph *)recording)->workspace, bytes, owned);
}

Status graph_generator(Recorder *recording, const Generator **at_replay, uint64_t **draws) {
  Graph *graph = (Graph *)recording;
  if (!graph->generator) TRY(allocate_kept(graph, sizeof(Generator), &graph->generator));
  *at_replay = graph->generator->data;
  *draws = &graph->draws;
  return STATUS_OK;
}

static Status record(Recorder *recorder, const Task *task, Launch launch) {
  Graph *graph = (Graph *)recorder;
  for (int i = 0; i < task->access_count; i++) TRY(keep(graph, task->accesses[i]));
  const Backend *backend = graph->recorder.place->backend;
  launch.stream = graph->stream->handle;
  launch.recording = !backend->is_host;
  if (!backend->is_host) return backend->run(task->operation, &launch, task->plan);

  Step *step = malloc(sizeof *step + task->plan_size);
  if (!step) return NO_HOST_MEMORY();
  *step = (Step){NULL, task->operation, launch};
  if (launch.preparation) {
    step->preparation = *launch.preparation;
    step->launch.preparation = &step->preparation;
  }
  memcpy(step->plan, task->plan, task->plan_size);
  *graph->next_step = step;
  graph->next_step = &step->next;
  return STATUS_OK;
}

Status graph_begin(Place *place, Graph **begun) {
  static atomic_uint_fast64_t serials;
  TRY(check_not_recording(place->session, "another capture"));
  Stream *stream = NULL;
  TRY(stream_with_role(place, STREAM_RECORDER, &stream));
  Graph *graph = malloc(sizeof *graph);
  if (!graph) return NO_HOST_MEMORY();
  *graph = (Graph){
      {place_retain(place), share_scratch, record}, ++serials, stream, .next_step = &graph->steps};
  Status status = place->backend->is_host
                      ? STATUS_OK
                      : place->backend->begin_graph(place->device, stream->handle);
  if (status != STATUS_OK) {
    graph_destroy(graph);
    return status;
  }
  place->session->recording = &graph->recorder;
  *begun = graph;
  return STATUS_OK;
}

Status graph_end(Graph *graph) {
  Place *place = graph->recorder.place;
  place->session->recording = NULL;
  Status status =
      place->backend->is_host
          ? STATUS_OK
          : place->backend->end_graph(place->device, graph->stream->handle, &graph->handle);
  // What was freed while recording is a temporary, and now the graph's alone.
  for (int i = 0; i < graph->access_count; i++) {
    Access access = graph->accesses[i];
    if (access.memory->abandoned) continue;
    graph->accesses[i] = graph->accesses[graph->named_count];
    graph->accesses[graph->named_count++] = access;
  }
  return status;
}

static Status launch(const Graph *graph, Stream *stream) {
  Place *place = graph->recorder.place;
  if (graph->handle)
    return place->backend->launch_graph(place->device, stream->handle, graph->handle);
  for (const Step *step = graph->steps; step; step = step->next)
    TRY(place->backend->run(step->operation, &step->launch, step->plan));
  return place_check_fault(place);
}

static Status check_untracked(const Graph *graph) {
  const Autograd *autograd = &graph->recorder.place->session->autograd;
  for (int i = 0; autograd->recording && i < graph->access_count; i++)
    if (graph->accesses[i].memory->tracked_by == autograd->guard)
      return INVALID("a replay has no gradient, but this one reads a tensor that depends on the "
                     "parameters. Call the function itself inside gpu.grad");
  return STATUS_OK;
}

Status graph_replay(Graph *graph) {
  Place *place = graph->recorder.place;
  TRY(check_not_interrupted(place->session));
  TRY(check_not_recording(place->session, "a replay"));
  if (graph_is_stale(graph))
    return INVALID("a tensor that it uses has been freed, or moved by a resize. Capture again");
  TRY(check_unguarded(place->session, graph->accesses, graph->access_count));
  TRY(check_untracked(graph));

  Generator *generator = session_generator(place->session, place->device);
  if (graph->generator) TRY(memory_write(graph->generator, 0, generator, sizeof *generator));
  TRY(stream_make_room(place->current, SEVERAL_LAUNCHES));
  TRY(accesses_begin(place->current, graph->accesses, graph->access_count));
  place->opaque_launches++;
  Status status = launch(graph, place->current);
  if (status == STATUS_OK) generator->draws += graph->draws;
  TRY(accesses_end(place->current, graph->accesses, graph->access_count));
  return status;
}

void graph_destroy(Graph *graph) {
  Place *place = graph->recorder.place;
  if (graph->handle) place->backend->destroy_graph(place->device, graph->handle);
  while (graph->steps) {
    Step *step = graph->steps;
    graph->steps = step->next;
    free(step);
  }
  for (int i = 0; i < graph->access_count; i++) memory_release(&graph->accesses[i].memory);
  free(graph->accesses);
  free(graph);
  place_release(place);
}

Access graph_access(const Graph *graph, const Memory *memory) {
  for (int i = 0; i < graph->named_count; i++)
    if (graph->accesses[i].memory == memory) return graph->accesses[i];
  return (Access){NULL};
}

bool graph_is_stale(const Graph *graph) {
  for (int i = 0; i < graph->named_count; i++)
    if (graph->accesses[i].memory->abandoned) return true;
  return false;
}
