#include "core/tensor/storage.h"

#include "core/base/bytes.h"
#include "core/base/text.h"
#include "core/runtime/shared_block.h"
#include "core/runtime/task.h"
#include "core/runtime/transfer.h"
#include "core/tensor/sharing.h"

// Unique in the process. A place takes many at a time, since an atomic step is slow.
static uint64_t next_id(Session *session) {
  enum { IDS_AT_A_TIME = 1024 };
  static atomic_uint_fast64_t taken;
  if (session->storage_ids % IDS_AT_A_TIME == 0)
    session->storage_ids = atomic_fetch_add(&taken, IDS_AT_A_TIME);
  return ++session->storage_ids;
}

Status storage_create(Place *place, size_t bytes, Device *pinned_by, Storage **created) {
  Storage *storage = recycler_take(&place->storages, sizeof *storage);
  if (!storage) return NO_HOST_MEMORY();
  *storage =
      (Storage){place_retain(place), NULL, pinned_by, next_id(place->session), .references = 1};
  Status status =
      bytes > 0 ? memory_for_tasks(place, bytes, pinned_by, &storage->memory) : STATUS_OK;
  if (status == STATUS_OK)
    *created = storage;
  else
    storage_destroy(storage);
  return status;
}

void storage_destroy(Storage *storage) {
  Place *place = storage->place;
  if (storage->shared) storage_stop_sharing(storage);
  memory_release(&storage->memory);
  recycler_give(&place->storages, storage);
  place_release(place);
}

void storage_abandon_memory(Storage *storage) {
  if (storage->memory) storage->memory->abandoned = true;
  memory_release(&storage->memory);
}

// What has grown before is likely to go on, a row at a time perhaps, and so gets a quarter more.
static Status move_to_larger(Storage *storage, size_t bytes) {
  Memory *old = storage->memory;
  size_t ample = old && storage->has_moved ? old->bytes + old->bytes / 4 : 0;
  OWNED_MEMORY memory = NULL;
  Status status =
      memory_for_tasks(storage->place, larger(bytes, ample), storage->pinned_by, &memory);
  if (status == STATUS_OUT_OF_MEMORY && ample > bytes)
    status = memory_for_tasks(storage->place, bytes, storage->pinned_by, &memory);
  TRY(status);
  if (old) TRY(memory_transfer(memory, 0, old, 0, storage_bytes(storage)));
  if (old) memory->guard = old->guard;
  storage->has_moved = old != NULL;
  storage_abandon_memory(storage);
  storage->memory = memory_retain(memory);
  return STATUS_OK;
}

Status storage_grow(Storage *storage, size_t bytes) {
  Memory *old = storage->memory;
  if (bytes <= storage_bytes(storage)) return STATUS_OK;
  if (old && memory_is_foreign(old))
    return INVALID("the memory is the host program's, and cannot grow from %s to %s",
                   bytes_text(old->bytes).text, bytes_text(bytes).text);
  if (!old || bytes > old->bytes) TRY(move_to_larger(storage, bytes));
  storage->spare = storage->memory->bytes - bytes;
  return STATUS_OK;
}

void storage_free(Storage *storage) {
  Session *session = storage->place->session;
  if (session) session->changes++;
  storage->freed = true;
  storage_abandon_memory(storage);
}

Status storage_expose(Storage *storage) {
  return storage->memory ? memory_expose(storage->memory) : STATUS_OK;
}
