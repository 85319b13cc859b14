#include "core/runtime/place.h"

#include <stdlib.h>

#include "core/base/bytes.h"
#include "core/base/text.h"
#include "core/device/fault.h"
#include "core/runtime/pinned.h"

// Half of what the documentation promises, which leaves a margin for fragmentation.
enum { HOST_FLOOR = 256 << 20, FLOORS_PER_GPU = 32 };
// Host memory that is reused soon is still in the processor's cache, and fresh pages are slow. So
// collections come as often as they can at a small share of the time, which grows with Lua's heap.
enum { GARBAGE_PER_LUA_BYTE = 32, LEAST_HOST_GARBAGE = 8 << 20 };

Status place_create(Session *session, Device *device, Place **created) {
  Place *place = malloc(sizeof *place);
  if (!place) return NO_HOST_MEMORY();
  *place =
      (Place){.session = session, .device = device, .backend = device->backend, .references = 1};
  Status status = stream_with_role(place, STREAM_OWN, &place->current);
  if (status != STATUS_OK) {
    free(place);
    return status;
  }
  place_note_collection(place, 0);
  *created = place;
  return STATUS_OK;
}

Place *place_retain(Place *place) {
  place->references++;
  return place;
}

// Queued work on any stream may still write to it.
static void release_fault(Place *place) {
  Stream *last = place->current;
  place->references = 1; // for as long as marks come and go
  for (Stream *stream = place->active; stream; stream = stream->next_active)
    if (stream != last) stream_follow_all(last, stream);
  pinned_give_back(place->fault, last);
}

static void release_kept(Place *place) {
  blocks_release_kept(place);
  recycler_empty(&place->storages);
  recycler_empty(&place->memories);
}

void place_release(Place *place) {
  if (--place->references > 0) return;
  if (place->fault) release_fault(place);
  release_kept(place);
  while (place->streams) stream_destroy_first(place);
  free(place);
}

Status place_charge(Place *place, size_t bytes) {
  Device *device = place->device;
  size_t used = device->used;
  do {
    if (bytes > excess(device->limit, used)) return place_out_of_memory(place, bytes);
  } while (!atomic_compare_exchange_weak(&device->used, &used, used + bytes));
  place_count(place, bytes);
  return STATUS_OK;
}

void place_count(Place *place, size_t bytes) {
  place->used += bytes;
  size_t allowance = smaller(larger(place->live, place->floor), place->room);
  if (place->used - place->live > allowance) place->session->collection_due = true;
}

void place_refund(Place *place, size_t bytes) {
  place->device->used -= bytes;
  place_uncount(place, bytes);
}

void place_uncount(Place *place, size_t bytes) {
  place->used -= bytes;
  place->live = smaller(place->live, place->used);
}

Status place_out_of_memory(const Place *place, size_t bytes) {
  Device *device = place->device;
  Capacity capacity;
  TRY(place->backend->capacity(device, &capacity));
  size_t limit = device->limit;
  Text limited =
      limit == SIZE_MAX ? (Text){""} : format_text(" of its limit of %s", bytes_text(limit).text);
  return FAIL(STATUS_OUT_OF_MEMORY,
              "out of memory on %s: asked for %s; this process holds %s%s; %s of %s is free",
              device->label, bytes_text(bytes).text, bytes_text(device->used).text, limited.text,
              bytes_text(capacity.free).text, bytes_text(capacity.total).text);
}

void place_note_collection(Place *place, size_t lua_bytes) {
  Device *device = place->device;
  Capacity capacity;
  place->live = place->used;
  place->taken_live = place->taken;
  if (place->backend->capacity(device, &capacity) != STATUS_OK) return;
  place->floor = place->backend->is_host ? HOST_FLOOR : capacity.total / FLOORS_PER_GPU;
  // Collecting before the device is full spares the driver's slow refusals.
  size_t used = device->used, available = capacity.free + excess(capacity.reserved, used);
  place->room = smaller(available, excess(device->limit, used)) / 4 * 3;
  if (place->backend->is_host)
    place->room =
        smaller(place->room, larger(lua_bytes * GARBAGE_PER_LUA_BYTE, LEAST_HOST_GARBAGE));
}

Status place_synchronize(Place *place) {
  for (Stream *stream = place->active; stream; stream = stream->next_active)
    TRY(stream_synchronize(stream));
  streams_retire_spare(place);
  return STATUS_OK;
}

Status place_trim(Place *place) {
  release_kept(place);
  TRY(place_synchronize(place));
  for (Stream *stream = place->streams; stream; stream = stream->next)
    place->backend->trim(place->device, stream->handle);
  return STATUS_OK;
}

static Fault *fault_of(Place *place) {
  return place->fault ? place->fault->data : &place->host_fault;
}

Status place_fault(Place *place, Fault **fault) {
  if (!place->fault && !place->backend->is_host) {
    TRY(pinned_take(place->session, place->device, sizeof(Fault), &place->fault));
    *fault_of(place) = (Fault){0};
  }
  *fault = fault_of(place);
  return STATUS_OK;
}

Status place_check_fault(Place *place) {
  volatile Fault *fault = fault_of(place);
  if (!fault->raised) return STATUS_OK;
  Text where = place->backend->is_host
                   ? (Text){""}
                   : format_text("in earlier work on %s, ", place->device->label);
  set_failure_message("%s%s", where.text, fault_text(*fault).text);
  fault->raised = 0;
  return STATUS_INVALID;
}
