#include "core/runtime/block_cache.h"

#include <stdlib.h>

#include "core/runtime/stream.h"

enum { SMALLEST_POWER = 9, STEPS = 4, LARGEST = 16 << 20 };
enum { SMALLEST_ON_HOST = 64, LARGEST_ON_HOST = 64 << 20 };

static bool is_keepable(const Place *place, size_t bytes) {
#ifdef __SANITIZE_ADDRESS__ // which must see each block's true size and life
  if (place->backend->is_host) return false;
#endif
  return place->backend->is_host ? bytes >= SMALLEST_ON_HOST && bytes <= LARGEST_ON_HOST
                                 : bytes <= LARGEST;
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

static void unlink_list(Place *place, FreeList *list) {
  if (!list->owner) return;
  *(list->staler ? &list->staler->fresher : &place->stalest) = list->fresher;
  *(list->fresher ? &list->fresher->staler : &place->freshest) = list->staler;
  list->owner = NULL;
}

static void link_list(Stream *owner, FreeList *list, FreeList *staler, FreeList *fresher) {
  list->owner = owner, list->staler = staler, list->fresher = fresher;
  *(staler ? &staler->fresher : &owner->place->stalest) = list;
  *(fresher ? &fresher->staler : &owner->place->freshest) = list;
}

// A kept block has left the processor's cache. Its start can come back while Lua goes on.
static void warm(const char *block, size_t bytes) {
  const size_t line = 64, most = 1024;
  for (size_t at = 0; at < bytes && at < most; at += line) __builtin_prefetch(block + at, 1);
}

Status block_allocate(Stream *stream, size_t bytes, void **data) {
  Place *place = stream->place;
  if (is_keepable(place, bytes)) {
    int size_class = class_of(bytes);
    FreeList *list = &stream->free_lists[size_class];
    bytes = class_bytes(size_class);
    list->last_wanted = ++place->requests;
    unlink_list(place, list);
    link_list(stream, list, place->freshest, NULL);
    if (list->count > 0) {
      *data = list->blocks[--list->count];
      place->kept -= bytes;
      if (list->count > 0 && place->backend->is_host) warm(list->blocks[list->count - 1], bytes);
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
  if (blocks) list->blocks = blocks, list->capacity = capacity;
  return blocks != NULL;
}

// Releases a block of the size that was wanted longest ago, if that was before `moment`.
static bool release_stalest(Place *place, uint64_t moment) {
  while (place->stalest && place->stalest->count == 0) unlink_list(place, place->stalest);
  FreeList *stalest = place->stalest;
  if (!stalest || stalest->last_wanted >= moment) return false;
  Stream *owner = stalest->owner;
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
      if (!list->owner) link_list(stream, list, NULL, place->stalest);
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
  place->stalest = place->freshest = NULL;
}
