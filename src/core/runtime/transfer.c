#include "core/runtime/transfer.h"

#include <string.h>

#include "core/base/bytes.h"
#include "core/plans/transfer.h"
#include "core/runtime/peer.h"
#include "core/runtime/staging.h"
#include "core/runtime/task.h"

// CUDA sets aside an upload this small itself, and has room for a whole queue of them.
enum { INLINE_UPLOAD = 2 << 10 };
enum { BOUNCE_CHUNK = 8 << 20, MOST_BOUNCES = 128 };

static bool on_host(const Memory *memory) { return memory->place->backend->is_host; }
static bool is_pageable(const Memory *memory) { return on_host(memory) && !memory->pinned; }

static Endpoint inside(const Memory *memory, size_t offset) {
  return (Endpoint){memory->place->device, (char *)memory->data + offset};
}

static Status submit(Place *place, TransferPlan plan, Memory *to, Memory *from) {
  return SUBMIT(place, place->backend->transfer, plan, {to, true}, {from, false});
}

Status memory_transfer_directly(Memory *to, size_t to_offset, Memory *from, size_t from_offset,
                                size_t bytes) {
  TransferPlan plan = {inside(to, to_offset), inside(from, from_offset), bytes};
  return submit(on_host(to) ? from->place : to->place, plan, to, from);
}

// Whether the target stays busy for a good part of the time that the upload itself will take.
static Status would_wait(Memory *to, size_t bytes, bool *waits) {
  const double bytes_a_second_of_patience = 100e9;
  Stream *stream = to->place->current;
  double deadline = monotonic_seconds() + (double)bytes / bytes_a_second_of_patience;
  bool idle = false;
  TRY(accesses_begin(stream, &(Access){to, true}, 1));
  do TRY(stream_done(stream, &idle));
  while (!idle && monotonic_seconds() < deadline);
  *waits = !idle;
  return STATUS_OK;
}

static Status upload_on_copy_stream(Place *place, const void *source, size_t bytes,
                                    Memory **parcel) {
  DIVERT_TO_COPY_STREAM(diversion, place);
  TRY(memory_create(place, bytes, NULL, parcel));
  return staging_upload(*parcel, 0, source, bytes);
}

// Behind queued work, the bytes go at once to spare memory on the GPU, and the stream fetches them
// when its turn comes. Without such memory, the upload waits.
static Status upload_large(Memory *to, size_t offset, const void *source, size_t bytes) {
  Place *place = to->place;
  Stream *stream = place->current;
  const size_t most_parked = 4 * place->floor;
  bool waits = false;
  TRY(would_wait(to, bytes, &waits));
  if (!waits) stream->parked = 0;
  if (waits && stream->parked + bytes <= most_parked) {
    OWNED_MEMORY parcel = NULL;
    Status status = upload_on_copy_stream(place, source, bytes, &parcel);
    if (status != STATUS_OUT_OF_MEMORY) {
      TRY(status);
      stream->parked += bytes;
      return memory_transfer_directly(to, offset, parcel, 0, bytes);
    }
  }
  stream->parked = 0;
  return staging_upload(to, offset, source, bytes);
}

static Status upload(Memory *to, size_t offset, const void *source, size_t bytes) {
  return bytes > STAGED_WHOLE ? upload_large(to, offset, source, bytes)
                              : staging_upload(to, offset, source, bytes);
}

// Two pinned blocks take turns. The GPUs order the steps between themselves, and the host goes on.
static Status transfer_through_host(Memory *to, size_t to_offset, Memory *from, size_t from_offset,
                                    size_t bytes) {
  size_t chunk = larger(bytes / MOST_BOUNCES, BOUNCE_CHUNK);
  Place *host = NULL;
  OWNED_MEMORY even = NULL;
  OWNED_MEMORY odd = NULL;
  TRY(session_place(to->place->session, device_cpu(), &host));
  for (size_t moved = 0; moved < bytes; moved += chunk) {
    size_t length = smaller(bytes - moved, chunk);
    Memory **bounce = moved / chunk % 2 ? &odd : &even;
    if (!*bounce) TRY(memory_create(host, length, to->place->device, bounce));
    TRY(memory_transfer_directly(*bounce, 0, from, from_offset + moved, length));
    TRY(memory_transfer_directly(to, to_offset + moved, *bounce, 0, length));
  }
  return STATUS_OK;
}

static Status transfer_between_gpus(Memory *to, size_t to_offset, Memory *from, size_t from_offset,
                                    size_t bytes) {
  if (to->place->session->recording)
    return INVALID("gpu.capture records one GPU, and could not replay a copy from %s to %s. Copy "
                   "before or after the replay",
                   from->place->device->label, to->place->device->label);
  bool direct = false;
  TRY(peer_check(to->place, from->place, &direct));
  return direct ? memory_transfer_directly(to, to_offset, from, from_offset, bytes)
                : transfer_through_host(to, to_offset, from, from_offset, bytes);
}

Status memory_transfer(Memory *to, size_t to_offset, Memory *from, size_t from_offset,
                       size_t bytes) {
  TRY(check_unguarded(to->place->session, &(Access){to, true}, 1));
  if (to->place != from->place && !on_host(to) && !on_host(from))
    return transfer_between_gpus(to, to_offset, from, from_offset, bytes);
  if (to->place == from->place || !(is_pageable(to) || is_pageable(from)))
    return memory_transfer_directly(to, to_offset, from, from_offset, bytes);

  if (to->place->session->recording)
    return INVALID("inside gpu.capture, host memory that is copied to or from a GPU must be "
                   "pinned. Make it with {pinned = true}");
  if (on_host(to)) return memory_read(from, from_offset, inside(to, to_offset).data, bytes);
  // A host may have pinned what it lends, and CUDA would then read it after the call has returned.
  const void *source = inside(from, from_offset).data;
  return from->external.release ? upload(to, to_offset, source, bytes)
                                : memory_write(to, to_offset, source, bytes);
}

// Every replay needs the bytes again.
static Status record_write(Memory *to, size_t offset, const void *source, size_t bytes) {
  Place *host = NULL;
  OWNED_MEMORY kept = NULL;
  TRY(session_place(to->place->session, device_cpu(), &host));
  TRY(memory_create(host, bytes, on_host(to) ? NULL : to->place->device, &kept));
  memcpy(kept->data, source, bytes);
  return memory_transfer_directly(to, offset, kept, 0, bytes);
}

Status memory_write(Memory *to, size_t offset, const void *source, size_t bytes) {
  TRY(check_unguarded(to->place->session, &(Access){to, true}, 1));
  if (to->place->session->recording) return record_write(to, offset, source, bytes);
  if (!on_host(to) && bytes > INLINE_UPLOAD) return upload(to, offset, source, bytes);
  TransferPlan plan = {inside(to, offset), {device_cpu(), (void *)source}, bytes};
  return submit(to->place, plan, to, NULL);
}

Status memory_read(Memory *from, size_t offset, void *target, size_t bytes) {
  if (!on_host(from)) return host_copy_read(from, offset, target, bytes);
  TransferPlan plan = {{device_cpu(), target}, inside(from, offset), bytes};
  return submit(from->place, plan, NULL, from);
}
