#include "core/graph/graph.h"

#include <string.h>

#include "core/base/cleanup.h"
#include "core/graph/passes.h"
#include "core/graph/placeholders.h"
#include "core/runtime/transfer.h"

struct Graph {
  Recorder recorder; // first, so that the one is the other
  Sequence sequence;
  GraphSummary summary;
  bool is_optimised;
  void *handle; // NULL on the CPU, which runs the steps

  Memory *arena, *generator;
  uint64_t draws;
  Access *accesses; // of a replay; the first `named_count` belong to the user's tensors
  int access_count, named_count;
};

Status graph_generator(Recorder *recording, const Generator **at_replay, uint64_t **draws) {
  Graph *graph = (Graph *)recording;
  if (!graph->generator)
    TRY(memory_create(recording->place, sizeof(Generator), NULL, &graph->generator));
  *at_replay = graph->generator->data;
  *draws = &graph->draws;
  return STATUS_OK;
}

static Status reserve(Recorder *recorder, size_t bytes, Memory **owned) {
  int block = NOWHERE;
  return sequence_reserve(&((Graph *)recorder)->sequence, bytes, owned, &block);
}

static Status record(Recorder *recorder, const Task *task, const Launch *launch) {
  return sequence_record(&((Graph *)recorder)->sequence, task, launch);
}

Status graph_begin(Place *place, Graph **begun) {
  TRY(check_not_recording(place->session, "another capture"));
  Graph *graph = malloc(sizeof *graph);
  if (!graph) return NO_HOST_MEMORY();
  *graph = (Graph){{place, reserve, record}};
  Status status = sequence_open(&graph->sequence, place);
  if (status != STATUS_OK) {
    graph_destroy(graph);
    return status;
  }
  place->session->recording = &graph->recorder;
  *begun = graph;
  return STATUS_OK;
}

void graph_end(Graph *graph) { graph->recorder.place->session->recording = NULL; }

static Status optimise(Graph *graph) {
  Sequence *sequence = &graph->sequence;
  sequence_finish(sequence);
  placeholders_settle(sequence);
  graph->summary.recorded = sequence->step_count;
  TRY(drop_dead_steps(sequence));
  graph->summary.dropped = graph->summary.recorded - sequence->step_count;
  TRY(choose_layouts(sequence));
  TRY(fold_neighbours(sequence));
  TRY(fold_neighbours(sequence)); // a step that took the one before it may take the next too
  TRY(share_packings(sequence));
  TRY(recompute_activations(sequence));
  TRY(fuse_elementwise(sequence));
  return assign_lanes(sequence);
}

// Gives memory to the tensors that outlive the recording.
static Status back_results(Graph *graph) {
  const Sequence *sequence = &graph->sequence;
  for (int i = FIRST_MEMORY_BLOCK; i < sequence->block_count; i++) {
    Memory *memory = sequence->blocks[i].memory;
    if (!memory->is_placeholder || sequence->blocks[i].temporary) continue;
    TRY(memory_back(memory));
    sequence->blocks[i].address = memory->data;
    graph->summary.result_bytes += memory->bytes;
  }
  return STATUS_OK;
}

static Status allocate_arena(Graph *graph) {
  size_t *bytes = &graph->summary.arena_bytes;
  TRY(plan_arena(&graph->sequence, bytes));
  return *bytes ? memory_create(graph->recorder.place, *bytes, NULL, &graph->arena) : STATUS_OK;
}

static Status do_without_scratch(const Sequence *sequence) {
  for (int i = 0; i < sequence->step_count; i++) {
    Step *step = sequence->steps[i];
    if (!step->operation->scratch_is_optional || step->preparation.scratch_bytes == 0) continue;
    Preparation frugal = {.without_scratch = true};
    Status status = step->operation->prepare(sequence->place->device, step->plan, &frugal);
    if (status == STATUS_DECLINED) continue;
    TRY(status);
    step->preparation = frugal;
  }
  return STATUS_OK;
}

static void list_access(Graph *graph, Access access) {
  if (!access.memory) return;
  graph->accesses[graph->access_count++] = access;
  if (access.memory->abandoned) return; // freed while recording, and now the graph's alone
  graph->accesses[graph->access_count - 1] = graph->accesses[graph->named_count];
  graph->accesses[graph->named_count++] = access;
}

static Status list_accesses(Graph *graph) {
  Sequence *sequence = &graph->sequence;
  graph->accesses = malloc((sequence->block_count + 2) * sizeof *graph->accesses);
  FREED Latest *latest = latest_of_all(sequence);
  if (!graph->accesses || !latest) return NO_HOST_MEMORY();
  for (int i = 0; i < sequence->block_count; i++) {
    Block *block = &sequence->blocks[i];
    if (block->temporary || latest[i].used == NOWHERE) memory_release(&block->memory);
    list_access(graph, (Access){block->memory, latest[i].written != NOWHERE});
  }
  list_access(graph, (Access){graph->arena, true});
  list_access(graph, (Access){graph->generator, false});
  return STATUS_OK;
}

Status graph_build(Graph *graph) {
  Sequence *sequence = &graph->sequence;
  Place *place = sequence->place;
  if (!graph->is_optimised) TRY(final_status(optimise(graph)));
  graph->is_optimised = true;
  TRY(back_results(graph));
  Status status = graph->arena ? STATUS_OK : allocate_arena(graph);
  // As for a plain call, doing without comes only after a collection.
  if (status == STATUS_OUT_OF_MEMORY && place->session->short_of_memory) {
    TRY(do_without_scratch(sequence));
    status = allocate_arena(graph);
  }
  TRY(status);
  sequence->arena = graph->arena ? graph->arena->data : NULL;
  graph->summary.launches = sequence->step_count;
  if (!place->backend->is_host) TRY(emit_graph(sequence, &graph->handle, &graph->summary.launches));
  return final_status(list_accesses(graph));
}

GraphSummary graph_summary(const Graph *graph) {
  GraphSummary summary = graph->summary;
  summary.sequence = &graph->sequence;
  return summary;
}

// Memory that was imported may be the same bytes as other memory.
static bool share_bytes(const Memory *a, const Memory *b) {
  uintptr_t from_a = (uintptr_t)b->data - (uintptr_t)a->data;
  return a->address_is_known && (from_a < a->bytes || -from_a < b->bytes);
}

Access graph_access(const Graph *graph, const Memory *memory) {
  Access found = {NULL};
  for (const Access *next = graph->accesses; next < graph->accesses + graph->named_count; next++) {
    if (next->memory == memory && !memory->address_is_known) return *next;
    if (!found.writes && share_bytes(memory, next->memory)) found = *next;
  }
  return found;
}

bool graph_is_stale(const Graph *graph) {
  for (int i = 0; i < graph->named_count; i++)
    if (graph->accesses[i].memory->abandoned) return true;
  return false;
}

static Status run_steps(const Sequence *sequence) {
  Place *place = sequence->place;
  for (int i = 0; i < sequence->step_count; i++) {
    Status status = stream_make_room(place->current, SEVERAL_LAUNCHES);
    if (status == STATUS_OK)
      status = step_run(sequence, sequence->steps[i], place->current->handle);
    TRY(final_status(status));
  }
  return place->backend->is_host ? place_check_fault(place) : STATUS_OK;
}

static Status check_untracked(const Session *session, const Access *accesses, int count) {
  for (int i = 0; session->autograd.recording && i < count; i++)
    if (accesses[i].memory->tracked_by == session->autograd.guard)
      return INVALID("a replay has no gradient, but this one reads a tensor that depends on the "
                     "parameters. Call the function itself inside gpu.grad");
  return STATUS_OK;
}

// `handle` is NULL to run the steps one by one.
static Status replay(const Graph *graph, const Access *accesses, void *handle) {
  Place *place = graph->recorder.place;
  TRY(check_not_interrupted(place->session));
  TRY(check_not_recording(place->session, "a replay"));
  if (graph_is_stale(graph))
    return INVALID("a tensor that it uses has been freed, or moved by a resize. Capture again");
  TRY(check_unguarded(place->session, accesses, graph->access_count));
  TRY(check_untracked(place->session, accesses, graph->access_count));

  Generator *generator = session_generator(place->session, place->device);
  if (graph->generator) TRY(memory_write(graph->generator, 0, generator, sizeof *generator));
  TRY(stream_make_room(place->current, SEVERAL_LAUNCHES));
  TRY(accesses_begin(place->current, accesses, graph->access_count));
  place->opaque_launches++;
  Status status = handle
                      ? place->backend->launch_graph(place->device, place->current->handle, handle)
                      : run_steps(&graph->sequence);
  if (status == STATUS_OK) generator->draws += graph->draws;
  TRY(accesses_end(place->current, accesses, graph->access_count));
  return status;
}

Status graph_replay(Graph *graph) { return replay(graph, graph->accesses, graph->handle); }

Status graph_replay_on(Graph *graph, const Substitute *substitutes, int count) {
  const Sequence *sequence = &graph->sequence;
  FREED Access *accesses = malloc((graph->access_count + 1) * sizeof *accesses);
  if (!accesses) return NO_HOST_MEMORY();
  memcpy(accesses, graph->accesses, graph->access_count * sizeof *accesses);
  Block *end = sequence->blocks + sequence->block_count;
  for (const Substitute *next = substitutes; next < substitutes + count; next++) {
    for (int i = 0; i < graph->access_count; i++)
      if (graph->accesses[i].memory == next->recorded) accesses[i].memory = next->actual;
    for (Block *block = sequence->blocks; block < end; block++)
      if (block->memory == next->recorded)
        block->address = (char *)next->actual->data + next->offset;
  }
  Status status = replay(graph, accesses, NULL);
  for (Block *block = sequence->blocks; block < end; block++)
    if (block->memory) block->address = block->memory->data;
  return status;
}

bool graph_can_substitute(const Graph *graph, const Memory *recorded) {
  const Sequence *sequence = &graph->sequence;
  for (int i = FIRST_MEMORY_BLOCK; i < sequence->block_count; i++)
    if (sequence->blocks[i].memory == recorded) return sequence->blocks[i].placeholder != 0;
  return true; // no step touches it
}

void graph_destroy(Graph *graph) {
  Sequence *sequence = &graph->sequence;
  Place *place = sequence->place;
  // After a failure, the tensors that were made while recording are as if `empty` had made them.
  for (int i = 0; i < sequence->block_count; i++) {
    Memory *memory = sequence->blocks[i].memory;
    if (memory && memory->references > 1 && place->session) memory_back(memory);
  }
  if (graph->handle) place->backend->destroy_graph(place->device, graph->handle);
  memory_release(&graph->arena);
  memory_release(&graph->generator);
  sequence_close(sequence);
  free(graph->accesses);
  free(graph);
}
