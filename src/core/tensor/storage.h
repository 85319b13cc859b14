// The storage that the views of one tensor or buffer share. It can safely grow or be freed under
// them: they hold the storage, never its address.
#pragma once

#include "core/runtime/memory.h"

typedef struct Storage {
  Place *place;
  Memory *memory; // NULL when empty or freed
  Device *pinned_by;
  uint64_t id;
  uint64_t tape; // the serial number of the last tape that knew of it (core/autograd/tape.h)...
  int node;      // ...and where
  int references;
  bool freed;
  bool has_moved;               // to grow
  size_t spare;                 // bytes at the end of the memory, to grow into
  struct SharedStorage *shared; // with other sessions (core/tensor/sharing.h); or NULL
  struct Storage *next_replica;
} Storage;

Status storage_create(Place *place, size_t bytes, Device *pinned_by, Storage **created);
void storage_destroy(Storage *storage);

static inline Storage *storage_retain(Storage *storage) {
  storage->references++;
  return storage;
}

// Accepts NULL, and leaves NULL.
static inline void storage_release(Storage **reference) {
  Storage *storage = *reference;
  *reference = NULL;
  if (storage && --storage->references == 0) storage_destroy(storage);
}

static inline size_t storage_bytes(const Storage *storage) {
  return storage->memory ? storage->memory->bytes - storage->spare : 0;
}

// Keeps the contents, and never shrinks.
Status storage_grow(Storage *storage, size_t bytes);
void storage_abandon_memory(Storage *storage);
void storage_free(Storage *storage);
// Lets other code read and write the memory, in order with the current stream.
Status storage_expose(Storage *storage);
