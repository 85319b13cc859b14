#include "core/runtime/memory.h"

#include <stdlib.h>

#include "core/runtime/pinned.h"

static Status note_accesses(Stream *stream, const Access *accesses, int count);

static Status memory_wrap(Place *place, void *data, size_t bytes, Memory **wrapped) {
  Memory *memory = recycler_take(&place->memories, sizeof *memory);
  if (!memory) return NO_HOST_MEMORY();
  *memory = (Memory){.place = place, .data = data, .bytes = bytes, .references = 1};
  // The block is usable only after the current stream's work so far: that counts as a write.
  Status status = place->backend->is_host
                      ? STATUS_OK
                      : note_accesses(place->current, &(Access){memory, true}, 1);
  if (status != STATUS_OK) {
    mark_release(&memory->written);
    recycler_give(&place->memories, memory);
    return status;
  }
  place_retain(place);
  *wrapped = memory;
  return STATUS_OK;
}

static Status allocate(Place *place, size_t bytes, Device *pinned_by, Memory **memory) {
  Pinned *pinned = NULL;
  void *data = NULL;
  TRY(pinned_by ? pinned_take(place->session, pinned_by, bytes, &pinned)
                : block_allocate(place->current, bytes, &data));
  Status status = memory_wrap(place, pinned ? pinned->data : data, bytes, memory);
  if (status == STATUS_OK)
    (*memory)->pinned = pinned;
  else if (pinned)
    pinned_give_back(pinned, NULL);
  else
    block_release(place->current, bytes, data);
  return status;
}

static void raise_peak(Device *device) {
  size_t used = device->used, peak = device->peak;
  while (peak < used && !atomic_compare_exchange_weak(&device->peak, &peak, used)) continue;
}

Status memory_create(Place *place, size_t bytes, Device *pinned_by, Memory **memory) {
  if (place->session->external_in_use) memory_release_external(place->session);
  TRY(place_charge(place, bytes));
  Status status = allocate(place, bytes, pinned_by, memory);
  if (status != STATUS_OK) {
    place_refund(place, bytes);
    return status == STATUS_OUT_OF_MEMORY ? place_out_of_memory(place, bytes) : status;
  }
  raise_peak(place->device);
  return STATUS_OK;
}

Status memory_create_placeholder(Place *place, void *address, size_t bytes, Memory **memory) {
  TRY(memory_wrap(place, address, bytes, memory));
  (*memory)->is_placeholder = true;
  return STATUS_OK;
}

// The two trade their addresses, and the work that each must follow.
Status memory_back(Memory *memory) {
  if (!memory->is_placeholder) return STATUS_OK;
  OWNED_MEMORY real = NULL;
  TRY(memory_create(memory->place, memory->bytes, NULL, &real));
  Mark *written = memory->written;
  // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): it is set on success
  memory->data = real->data, memory->written = real->written, memory->is_placeholder = false;
  real->written = written, real->is_placeholder = true;
  return STATUS_OK;
}

Status check_backed(const Memory *memory) {
  if (!memory->is_placeholder) return STATUS_OK;
  return INVALID("the tensor has no memory, as it was made in a gpu.capture that ran out of it");
}

Status memory_borrow(Place *place, void *data, size_t bytes, void (*release)(void *owner),
                     void *owner, Memory **memory) {
  TRY(memory_wrap(place, data, bytes, memory));
  (*memory)->external.release = release;
  (*memory)->external.owner = owner;
  (*memory)->address_is_known = true;
  return STATUS_OK;
}

Memory *memory_retain(Memory *memory) {
  memory->references++;
  return memory;
}

static inline void forget_uses(Memory *memory) {
  if (memory->written) mark_release(&memory->written);
  while (memory->read_count > 0) mark_release(&memory->reads[--memory->read_count]);
}

// Counts all that is on the exposing stream by now as a write.
static Status end_exposure(Memory *memory) {
  Mark *mark = NULL;
  TRY(mark_open(memory->exposed_on, &mark));
  forget_uses(memory);
  memory->written = mark;
  memory->exposed_on = NULL;
  return STATUS_OK;
}

Status memory_expose(Memory *memory) {
  TRY(memory_back(memory));
  Stream *stream = memory->place->current;
  TRY(accesses_begin(stream, &(Access){memory, true}, 1));
  TRY(accesses_end(stream, &(Access){memory, true}, 1));
  if (!memory->place->backend->is_host) memory->exposed_on = stream;
  memory->address_is_known = true;
  return STATUS_OK;
}

static void wait_for_all_uses(Memory *memory) {
  if (memory->written) mark_wait(memory->written, NULL);
  for (int i = 0; i < memory->read_count; i++) mark_wait(memory->reads[i], NULL);
}

// A stream on which the block can be released after all its uses.
static Stream *releasing_stream(Memory *memory) {
  Mark *use = memory->written ? memory->written : memory->read_count ? memory->reads[0] : NULL;
  if (!use) return memory->place->current;
  Place *place = memory->pinned ? use->stream->place : memory->place;
  bool shared = use->stream->place != place;
  for (int i = 0; i < memory->read_count; i++) shared |= memory->reads[i]->stream != use->stream;
  if (!shared) return use->stream;
  Stream *disposal = NULL;
  if (stream_with_role(place, STREAM_DISPOSAL, &disposal) == STATUS_OK &&
      accesses_begin(disposal, &(Access){memory, true}, 1) == STATUS_OK)
    return disposal;
  wait_for_all_uses(memory);
  return place->current;
}

static void destroy(Memory *memory) {
  Place *place = memory->place;
  if (memory->external.release)
    memory->external.release(memory->external.owner);
  else if (memory->pinned)
    pinned_give_back(memory->pinned, releasing_stream(memory));
  else if (!memory->is_placeholder)
    block_release(releasing_stream(memory), memory->bytes, memory->data);
  if (!memory->external.release && !memory->is_placeholder) place_refund(place, memory->bytes);
  forget_uses(memory);
  if (memory->reads) free(memory->reads);
  if (memory->host_copy.data) free(memory->host_copy.data);
  recycler_give(&place->memories, memory);
  place_release(place);
}

// A GPU that has failed will finish nothing more.
static bool is_past(Mark *mark) {
  bool idle = false, reached = false;
  if (!mark || (!mark->event && stream_done(mark->stream, &idle) == STATUS_OK && idle)) return true;
  return mark_reached(mark, &reached) != STATUS_OK || reached;
}

static bool is_in_use(Memory *memory) {
  bool past = is_past(memory->written);
  for (int i = 0; i < memory->read_count; i++) past &= is_past(memory->reads[i]);
  return !past;
}

void memory_release_external(Session *session) {
  // A host's `release` may wait for the whole device, which would spoil a recording.
  if (session->recording) return;
  for (Memory **link = &session->external_in_use, *memory; (memory = *link);) {
    if (session->closed) {
      wait_for_all_uses(memory);
    } else if (is_in_use(memory)) {
      link = &memory->external.next;
      continue;
    }
    *link = memory->external.next;
    destroy(memory);
  }
}

static void end_external(Memory *memory) {
  Session *session = memory->place->session;
  // Only a recorded mark covers the default stream too.
  if (memory->exposed_on && end_exposure(memory) == STATUS_OK) mark_close(memory->written);
  if (session && (session->recording || is_in_use(memory))) {
    memory->external.next = session->external_in_use;
    session->external_in_use = memory;
    return;
  }
  if (!session) wait_for_all_uses(memory);
  destroy(memory);
}

void memory_release(Memory **reference) {
  Memory *memory = *reference;
  *reference = NULL;
  if (!memory || --memory->references > 0) return;
  if (memory->external.release)
    end_external(memory);
  else
    destroy(memory);
}

// Keeps only the latest read on each stream.
static void forget_earlier_reads(Memory *memory) {
  int kept = 0;
  for (int i = 0; i < memory->read_count; i++) memory->reads[i]->stream->latest_read = i;
  for (int i = 0; i < memory->read_count; i++)
    if (memory->reads[i]->stream->latest_read == i)
      memory->reads[kept++] = memory->reads[i];
    else
      mark_release(&memory->reads[i]);
  memory->read_count = kept;
}

// Leaves room to note one more reader, so that nothing can run out once the work is queued.
static Status reserve_read(Memory *memory) {
  if (memory->read_count < memory->read_capacity) return STATUS_OK;
  forget_earlier_reads(memory);
  if (memory->read_count < memory->read_capacity / 2) return STATUS_OK;
  int capacity = 2 * memory->read_capacity + 2;
  Mark **reads = realloc(memory->reads, capacity * sizeof(Mark *));
  if (!reads) return NO_HOST_MEMORY();
  memory->reads = reads;
  memory->read_capacity = capacity;
  return STATUS_OK;
}

Status accesses_begin(Stream *stream, const Access *accesses, int count) {
  for (const Access *access = accesses; access < accesses + count; access++) {
    Memory *memory = access->memory;
    if (!memory) continue;
    TRY(check_backed(memory));
    if (access->writes) memory->host_copy.bytes = 0;
    if (memory->exposed_on && memory->exposed_on != stream) TRY(end_exposure(memory));
    if (memory->written) TRY(stream_follow(stream, memory->written));
    if (access->writes)
      for (int i = 0; i < memory->read_count; i++) TRY(stream_follow(stream, memory->reads[i]));
    else if (!stream->place->backend->is_host)
      TRY(reserve_read(memory));
  }
  return STATUS_OK;
}

static void note_read(Memory *memory, Mark *mark) {
  const int most_searched = 8; // thousands of streams may read one tensor
  if (mark == memory->written) return;
  int slot = memory->read_count;
  for (int i = slot - 1; i >= 0 && i >= memory->read_count - most_searched; i--) {
    if (memory->reads[i]->stream != mark->stream) continue;
    mark_release(&memory->reads[slot = i]);
    break;
  }
  if (slot == memory->read_count) memory->read_count++;
  memory->reads[slot] = mark_retain(mark);
}

static Status note_accesses(Stream *stream, const Access *accesses, int count) {
  Place *place = stream->place;
  OWNED_MARK mark = NULL; // the CPU's work is done already, and needs none
  if (!place->backend->is_host) TRY(mark_open(stream, &mark));
  stream->last_used = ++place->session->uses;
  bool others_may_wait = place->taken > 0;
  for (const Access *access = accesses; access < accesses + count; access++) {
    Memory *memory = access->memory;
    if (!memory) continue;
    others_may_wait |= memory->place != place;
    if (access->writes) {
      forget_uses(memory);
      memory->written = mark ? mark_retain(mark) : NULL;
    } else if (mark) {
      note_read(memory, mark);
    }
  }
  return mark && others_may_wait ? mark_close(mark) : STATUS_OK;
}

// The work is queued by now, so the caller must not take a failure for a reason to try again.
Status accesses_end(Stream *stream, const Access *accesses, int count) {
  return final_status(note_accesses(stream, accesses, count));
}
