// A stream-ordered caching allocator. A GPU's allocator takes half as long as a launch, and the
// host's gives pages back that must then be faulted in again. So a small block goes on the free
// list of the stream that released it, whose later work may use it at once.
#pragma once

#include "core/runtime/place.h"

enum { BLOCK_CLASSES = 69 }; // 512 B, and four sizes in each doubling up to 64 MiB

typedef struct FreeList {
  void **blocks;
  int count, capacity;
  uint64_t last_wanted; // the place's `requests` then
  Stream *owner;        // NULL unless it is in the place's list
  struct FreeList *staler, *fresher;
} FreeList;

Status block_allocate(Stream *stream, size_t bytes, void **data);
// `bytes` is what was asked for.
void block_release(Stream *stream, size_t bytes, void *data);
// Gives what the place's streams have kept to the device's allocator.
void blocks_release_kept(Place *place);
