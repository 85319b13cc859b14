#include "core/runtime/shared_block.h"

#include <stdlib.h>

#include "core/runtime/pinned.h"

// What owns one session's Memory over a block. The bytes count towards that place's collections.
typedef struct {
  SharedBlock *block;
  Place *place;
} BlockUse;

void shared_block_release(SharedBlock *block) {
  if (!block || --block->references > 0) return;
  if (block->release)
    block->release(block->owner);
  else if (block->pinned)
    pinned_give_back(block->pinned, NULL);
  else
    block->device->backend->release(block->device, NULL, block->data);
  if (!block->release) block->device->used -= block->bytes;
  free(block);
}

static void end_use(void *owner) {
  BlockUse *use = owner;
  if (!use->block->release) place_uncount(use->place, use->block->bytes);
  shared_block_release(use->block);
  free(use);
}

SharedBlock *shared_block_of(const Memory *memory) {
  bool is_shared = memory && memory->external.release == end_use;
  return is_shared ? ((BlockUse *)memory->external.owner)->block : NULL;
}

bool memory_is_foreign(const Memory *memory) {
  const SharedBlock *block = shared_block_of(memory);
  return (block ? block->release : memory->external.release) != NULL;
}

static Status hand_over(Memory *memory) {
  TRY(memory_back(memory));
  SharedBlock *block = malloc(sizeof *block);
  BlockUse *use = malloc(sizeof *use);
  if (!block || !use) {
    free(block), free(use);
    return NO_HOST_MEMORY();
  }
  *block = (SharedBlock){1,
                         memory->place->device,
                         memory->data,
                         memory->bytes,
                         memory->pinned,
                         memory->external.release,
                         memory->external.owner};
  *use = (BlockUse){block, memory->place};
  memory->external.release = end_use;
  memory->external.owner = use;
  return STATUS_OK;
}

Status memory_share(Memory *memory, SharedBlock **block) {
  if (!shared_block_of(memory)) TRY(hand_over(memory));
  *block = shared_block_of(memory);
  (*block)->references++;
  return STATUS_OK;
}

Status memory_borrow_shared(Place *place, SharedBlock *block, Memory **memory) {
  BlockUse *use = malloc(sizeof *use);
  if (!use) return NO_HOST_MEMORY();
  *use = (BlockUse){block, place};
  Status status = memory_borrow(place, block->data, block->bytes, end_use, use, memory);
  if (status != STATUS_OK) {
    free(use);
    return status;
  }
  block->references++;
  if (!block->release) place_count(place, block->bytes);
  return STATUS_OK;
}
