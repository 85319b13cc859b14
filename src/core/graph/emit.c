// Runs the steps on streams that record, one for each lane, with events where a lane needs another.
#include "core/base/cleanup.h"
#include "core/graph/passes.h"
#include "core/graph/placeholders.h"

Status step_run(const Sequence *sequence, const Step *step, void *stream) {
  const Place *place = sequence->place;
  Launch launch = {place->device, stream,
                   step->preparation.scratch_bytes ? sequence->arena + step->scratch_offset : NULL,
                   step->operation->prepare ? &step->preparation : NULL, step->fault};
  _Alignas(max_align_t) char plan[step->plan_size];
  placeholders_replace(sequence, step, plan);
  return place->backend->run(step->operation, &launch, plan);
}

typedef struct {
  Clock waits; // for these steps of other lanes
  bool is_awaited;
  void *event;
} Junction;

typedef struct {
  Clock written, used;
} BlockClocks;

static Status find_waits(const Sequence *sequence, Junction *junctions) {
  FREED BlockClocks *blocks = malloc(sequence->block_count * sizeof *blocks);
  if (!blocks) return NO_HOST_MEMORY();
  Clock known[LANES]; // what each lane has waited for already
  for (int lane = 0; lane < LANES; lane++) known[lane] = clock_start();
  for (int i = 0; i < sequence->block_count; i++)
    blocks[i] = (BlockClocks){clock_start(), clock_start()};

  for (int i = 0; i < sequence->step_count; i++) {
    const Step *step = sequence->steps[i];
    Clock needed = step->after, *own = &known[step->lane];
    EACH_USE(use, step)
    clock_advance(&needed, use->writes ? &blocks[use->block].used : &blocks[use->block].written);
    own->on[step->lane] = i;
    for (int lane = 0; lane < LANES; lane++) {
      bool waits = needed.on[lane] > own->on[lane];
      junctions[i].waits.on[lane] = waits ? needed.on[lane] : NOWHERE;
      if (waits) junctions[needed.on[lane]].is_awaited = true;
    }
    clock_advance(own, &needed);
    EACH_USE(use, step) {
      blocks[use->block].used.on[step->lane] = i;
      if (use->writes) blocks[use->block].written.on[step->lane] = i;
    }
  }
  return STATUS_OK;
}

typedef struct {
  const Sequence *sequence;
  Junction *junctions;
  void *streams[LANES];
  bool is_used[LANES];
} Emitter;

static Status follow_lane(const Emitter *emitter, int follower, int leader) {
  const Place *place = emitter->sequence->place;
  void *event = NULL;
  TRY(place->backend->record_event(place->device, emitter->streams[leader], false, &event));
  Status status = place->backend->follow_event(place->device, emitter->streams[follower], event);
  place->backend->destroy_event(place->device, event);
  return status;
}

static Status emit_steps(const Emitter *emitter) {
  const Sequence *sequence = emitter->sequence;
  const Backend *backend = sequence->place->backend;
  Device *device = sequence->place->device;
  for (int lane = FIRST_SIDE_LANE; lane < LANES; lane++)
    if (emitter->is_used[lane]) TRY(follow_lane(emitter, lane, MAIN_LANE));
  for (int i = 0; i < sequence->step_count; i++) {
    Junction *junction = &emitter->junctions[i];
    void *stream = emitter->streams[sequence->steps[i]->lane];
    for (const int *wait = junction->waits.on; wait < junction->waits.on + LANES; wait++)
      if (*wait != NOWHERE)
        TRY(backend->follow_event(device, stream, emitter->junctions[*wait].event));
    TRY(step_run(sequence, sequence->steps[i], stream));
    if (junction->is_awaited) TRY(backend->record_event(device, stream, false, &junction->event));
  }
  for (int lane = FIRST_SIDE_LANE; lane < LANES; lane++)
    if (emitter->is_used[lane]) TRY(follow_lane(emitter, MAIN_LANE, lane));
  return STATUS_OK;
}

static void release_emitter(Emitter *emitter) {
  const Place *place = emitter->sequence->place;
  for (int i = 0; emitter->junctions && i < emitter->sequence->step_count; i++)
    if (emitter->junctions[i].event)
      place->backend->destroy_event(place->device, emitter->junctions[i].event);
  for (int lane = 0; lane < LANES; lane++)
    if (emitter->streams[lane])
      place->backend->destroy_stream(place->device, emitter->streams[lane]);
  free(emitter->junctions);
}

Status emit_graph(const Sequence *sequence, void **handle, int *launches) {
  const Backend *backend = sequence->place->backend;
  Device *device = sequence->place->device;
  __attribute__((cleanup(release_emitter))) Emitter emitter = {
      sequence, calloc(sequence->step_count + 1, sizeof(Junction)), .is_used[MAIN_LANE] = true};
  if (!emitter.junctions) return NO_HOST_MEMORY();
  TRY(find_waits(sequence, emitter.junctions));
  for (int i = 0; i < sequence->step_count; i++) emitter.is_used[sequence->steps[i]->lane] = true;
  for (int lane = 0; lane < LANES; lane++)
    if (emitter.is_used[lane]) TRY(backend->create_stream(device, true, &emitter.streams[lane]));

  void *stream = emitter.streams[MAIN_LANE];
  TRY(backend->begin_graph(device, stream));
  Status status = emit_steps(&emitter);
  if (status == STATUS_OK) return backend->end_graph(device, stream, handle, launches);
  backend->abandon_graph(device, stream);
  return status;
}
