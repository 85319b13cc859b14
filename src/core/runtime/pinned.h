// The process's cache of pinned (page-locked) host memory. Pinning is slow, and unpinning waits for
// all the work on the GPU, so blocks are kept for reuse instead.
#pragma once

#include "core/runtime/stream.h"

typedef struct Pinned {
  void *data;
  size_t bytes;
  Device *locked_by;
  Device *busy_on; // with `event`: the last work on a block in the cache, until it is seen to end
  void *event;
  struct Pinned *next;
} Pinned;

// A block of `bytes` or more. It waits only if too many of the GPU's blocks are queued behind its
// work already.
Status pinned_take(Session *session, Device *gpu, size_t bytes, Pinned **taken);
// Never waits. The block is reused only after the stream's work so far; NULL stands for no work.
void pinned_give_back(Pinned *block, Stream *last_user);
// Unlocks and frees the blocks that nothing uses. CUDA waits for the GPU meanwhile.
void pinned_trim(void);
