#include "core/runtime/staging.h"

#include <stdio.h>
#include <string.h>

#include "core/base/bytes.h"
#include "core/base/thread.h"
#include "core/plans/transfer.h"
#include "core/runtime/pinned.h"
#include "core/runtime/task.h"

// One core copies at a fraction of the bus's speed, so a large copy is shared among lanes. Each is
// a thread with two slots: it fills or empties one while the GPU works on the other. The threads
// live for one copy, which leaves nothing to share between Lua states or to lose in a fork.
// Smaller chunks would leave the lanes queueing for the driver.
enum { CHUNK = 2 << 20, MOST_LANES = 8, BYTES_PER_LANE = 4 << 20, SLOTS = 2 };

typedef struct {
  Place *place;
  bool uploads;
  char *on_gpu, *on_host;
  size_t bytes;
} Route;

typedef struct {
  const Route *route;
  const Launch *launch;
  atomic_size_t assigned; // bytes that some lane has taken on
  atomic_int helpers;     // still running
  _Atomic Status outcome;
  char message[MESSAGE_SIZE]; // of the first failure, which stops every lane
} Relay;

typedef struct {
  Relay *relay;
  char *data;
  void *event; // the end of the GPU's copy, while there is one
  size_t offset, bytes;
} Slot;

typedef struct {
  Relay *relay;
  Pinned *block;
  pthread_t thread;
} Lane;

static TransferPlan crossing(const Route *route, size_t offset, void *pinned, size_t bytes) {
  Endpoint gpu = {route->place->device, route->on_gpu + offset}, host = {device_cpu(), pinned};
  return route->uploads ? (TransferPlan){gpu, host, bytes} : (TransferPlan){host, gpu, bytes};
}

static void stop(Relay *relay, Status status) {
  Status running = STATUS_OK;
  if (status != STATUS_OK && atomic_compare_exchange_strong(&relay->outcome, &running, status))
    snprintf(relay->message, sizeof relay->message, "%s", failure_message());
}

static Status poll_slot(void *subject, bool *done) {
  Slot *slot = subject;
  Place *place = slot->relay->route->place;
  TRY(slot->relay->outcome);
  return place->backend->poll_event(place->device, slot->event, done);
}

static void forget_event(Slot *slot) {
  Place *place = slot->relay->route->place;
  if (slot->event) place->backend->destroy_event(place->device, slot->event);
  slot->event = NULL;
}

static Status finish_chunk(Slot *slot, Session *interruptible) {
  const Route *route = slot->relay->route;
  if (!slot->event) return STATUS_OK;
  TRY(session_wait(interruptible, poll_slot, slot));
  forget_event(slot);
  if (!route->uploads) memcpy(route->on_host + slot->offset, slot->data, slot->bytes);
  return STATUS_OK;
}

// Does nothing once every chunk has been assigned.
static Status start_chunk(Slot *slot) {
  Relay *relay = slot->relay;
  const Route *route = relay->route;
  const Backend *backend = route->place->backend;
  slot->offset = atomic_fetch_add(&relay->assigned, CHUNK);
  if (slot->offset >= route->bytes) return STATUS_OK;
  slot->bytes = smaller(CHUNK, route->bytes - slot->offset);
  if (route->uploads) memcpy(slot->data, route->on_host + slot->offset, slot->bytes);
  TransferPlan plan = crossing(route, slot->offset, slot->data, slot->bytes);
  TRY(backend->run(backend->transfer, relay->launch, &plan));
  return backend->record_event(route->place->device, relay->launch->stream, false, &slot->event);
}

static Status cycle_slots(Relay *relay, Slot slots[SLOTS], Session *interruptible) {
  int turn = 0;
  for (; relay->assigned < relay->route->bytes; turn++) {
    TRY(relay->outcome);
    if (interruptible) TRY(check_not_interrupted(interruptible));
    TRY(finish_chunk(&slots[turn % SLOTS], interruptible));
    TRY(start_chunk(&slots[turn % SLOTS]));
  }
  // An upload's last chunks cross after the call has returned.
  for (int i = 0; i < SLOTS && !relay->route->uploads; i++)
    TRY(finish_chunk(&slots[(turn + i) % SLOTS], interruptible));
  return STATUS_OK;
}

static void run_lane(const Lane *lane, Session *interruptible) {
  Slot slots[SLOTS];
  for (int i = 0; i < SLOTS; i++)
    slots[i] = (Slot){lane->relay, (char *)lane->block->data + i * lane->block->bytes / SLOTS};
  stop(lane->relay, cycle_slots(lane->relay, slots, interruptible));
  for (int i = 0; i < SLOTS; i++) forget_event(&slots[i]);
}

static void *help(void *subject) {
  Lane *lane = subject;
  run_lane(lane, NULL);
  lane->relay->helpers--;
  return NULL;
}

static bool start_helper(Lane *lane) {
  lane->relay->helpers++;
  bool started = start_thread(&lane->thread, help, lane);
  if (!started) lane->relay->helpers--;
  return started;
}

static Status poll_helpers(void *relay, bool *done) {
  *done = ((Relay *)relay)->helpers == 0;
  return STATUS_OK;
}

static int count_lanes(size_t bytes) {
  size_t lanes = smaller(bytes / BYTES_PER_LANE, MOST_LANES);
  return lanes <= 1 ? 1 : (int)smaller(lanes, usable_cores());
}

static Status run_lanes(Relay *relay, Lane *lanes, int count) {
  Session *session = relay->route->place->session;
  int started = 1;
  while (started < count && start_helper(&lanes[started])) started++;
  run_lane(&lanes[0], session);
  stop(relay, session_wait(session, poll_helpers, relay));
  for (int i = 1; i < started; i++) pthread_join(lanes[i].thread, NULL);
  return relay->outcome == STATUS_OK ? STATUS_OK : FAIL(relay->outcome, "%s", relay->message);
}

static Status run_relay(const Launch *launch, const void *plan) {
  const Route *route = plan;
  Place *place = route->place;
  Relay relay = {route, launch};
  Lane lanes[MOST_LANES];
  int wanted = count_lanes(route->bytes), count = 0;
  // No thread starts only to wait.
  if (wanted > 1) TRY(stream_drain(place->current));
  Status status;
  do {
    lanes[count].relay = &relay;
    status = pinned_take(place->session, place->device, SLOTS * smaller(CHUNK, route->bytes),
                         &lanes[count].block);
  } while (status == STATUS_OK && ++count < wanted);
  if (status == STATUS_OK) status = run_lanes(&relay, lanes, count);
  bool in_flight = route->uploads || status != STATUS_OK;
  for (int i = 0; i < count; i++)
    pinned_give_back(lanes[i].block, in_flight ? place->current : NULL);
  return status;
}

static Status run_whole_upload(const Launch *launch, const void *plan) {
  const Route *route = plan;
  Place *place = route->place;
  Pinned *block = NULL;
  TRY(pinned_take(place->session, place->device, route->bytes, &block));
  memcpy(block->data, route->on_host, route->bytes);
  TransferPlan whole = crossing(route, 0, block->data, route->bytes);
  Status status = place->backend->transfer->run(launch, &whole);
  pinned_give_back(block, place->current);
  return status;
}

static const Operation relayed = {run_relay}, whole_upload = {run_whole_upload};

Status staging_upload(Memory *to, size_t offset, const void *source, size_t bytes) {
  Route route = {to->place, true, (char *)to->data + offset, (char *)source, bytes};
  return SUBMIT(to->place, bytes <= STAGED_WHOLE ? &whole_upload : &relayed, route, {to, true});
}

Status staging_download(Memory *from, size_t offset, void *target, size_t bytes) {
  Route route = {from->place, false, (char *)from->data + offset, target, bytes};
  TRY(SUBMIT(from->place, &relayed, route, {from, false}));
  return place_after_wait(from->place);
}
