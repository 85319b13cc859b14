#include "core/runtime/block_cache.h"

#include <stdlib.h>

#include "core/runtime/stream.h"

enum { SMALLEST_POWER = 9, STEPS = 4, LARGEST = 16 << 20 };

static bool is_keepable(const Place *place, size_t bytes) {
  return bytes <= LARGEST && !place->backend->is_host;
}

static int class_of(size_t bytes) {
  if (bytes <= 1 << SMALLEST_POWER) return 0;
  int power = 63 - __builtin_clzll(bytes - 1);
  int step = (int)((bytes - 1) * STEPS >> power) - STEPS;
  return (power - SMALLEST_POWER) * STEPS + step + 1;
}

static size_t class_bytes(int size_class) {
  return ((size_t)(STEPS + size_class % STEPS) << (SMALLEST_POWER + size_class / STEPS)) / STEPS;
}

Status block_allocate(Stream *stream, size_t bytes, void **data) {
  Place *place = stream->place;
  if (is_keepable(place, bytes)) {
    int size_class = class_of(bytes);
    FreeList *list = &stream->free_lists[size_class];
    bytes = class_bytes(size_class);
    list->last_wanted = ++place->requests;
    if (list->count > 0) {
      *data = list->blocks[--list->count];
      place->kept -= bytes;
      return STATUS_OK;
    }
  }
  Status status = place->backend->allocate(place->device, stream->handle, bytes, data);
  if (status != STATUS_OUT_OF_MEMORY || place->kept == 0) return status;
  blocks_release_kept(place);
  return place->backend->allocate(place->device, stream->handle, bytes, data);
}

static bool make_space(FreeList *list) {
  if (list->count < list->capacity) return true;
  int capacity = 2 * list->capacity + 16;
  void **blocks = realloc(list->blocks, capacity * sizeof *blocks);
  if (blocks) *list = (FreeList){blocks, list->count, capacity, list->last_wanted};
  return blocks != NULL;
}

// Releases a block of the size that was wanted longest ago, if that was before `moment`.
static bool release_stalest(Place *place, uint64_t moment) {
  Stream *owner = NULL;
  FreeList *stalest = NULL;
  for (Stream *stream = place->streams; stream; stream = stream->next)
    for (FreeList *list = stream->free_lists; list < stream->free_lists + BLOCK_CLASSES; list++)
      if (list->count > 0 && list->last_wanted < moment)
        owner = stream, stalest = list, moment = list->last_wanted;
  if (!stalest) return false;
  place->backend->release(place->device, owner->handle, stalest->blocks[--stalest->count]);
  place->kept -= class_bytes((int)(stalest - owner->free_lists));
  return true;
}

// A collection releases all the garbage at once, so as much may be kept as may be garbage.
static bool make_way(Place *place, const FreeList *list, size_t bytes) {
  while (place->kept + bytes > place->floor)
    if (!release_stalest(place, list->last_wanted)) return false;
  return true;
}

void block_release(Stream *stream, size_t bytes, void *data) {
  Place *place = stream->place;
  bool allocates = stream->role == STREAM_OWN || stream->role == STREAM_TAKEN;
  if (allocates && is_keepable(place, bytes)) {
    int size_class = class_of(bytes);
    FreeList *list = &stream->free_lists[size_class];
    if (make_way(place, list, class_bytes(size_class)) && make_space(list)) {
      list->blocks[list->count++] = data;
      place->kept += class_bytes(size_class);
      return;
    }
  }
  place->backend->release(place->device, stream->handle, data);
}

void blocks_release_kept(Place *place) {
  for (Stream *stream = place->streams; stream; stream = stream->next)
    for (FreeList *list = stream->free_lists; list < stream->free_lists + BLOCK_CLASSES; list++) {
      while (list->count > 0)
        place->backend->release(place->device, stream->handle, list->blocks[--list->count]);
      free(list->blocks);
      *list = (FreeList){0};
    }
  place->kept = 0;
}
