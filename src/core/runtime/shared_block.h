// Memory that belongs to the process, so that other sessions and other libraries can hold it, and
// let go of it on any thread. Each session borrows it through a Memory of its own.
#pragma once

#include "core/runtime/memory.h"

typedef struct {
  atomic_int references;
  Device *device;
  void *data;
  size_t bytes;
  struct Pinned *pinned;
  void (*release)(void *owner); // NULL unless it is foreign
  void *owner;
} SharedBlock;

// NULL if the memory, which may be NULL too, is not shared.
SharedBlock *shared_block_of(const Memory *memory);
// Hands the memory over to the process, if it is not shared yet, and gives a reference.
Status memory_share(Memory *memory, SharedBlock **block);
Status memory_borrow_shared(Place *place, SharedBlock *block, Memory **memory);
// Accepts NULL. On a GPU the bytes are reused after the work that is on the default stream by now.
void shared_block_release(SharedBlock *block);

// Whether code other than the module allocated it.
bool memory_is_foreign(const Memory *memory);
