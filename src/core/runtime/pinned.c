#include "core/runtime/pinned.h"

#include <pthread.h>
#include <stdlib.h>

static const size_t SMALLEST = 4096, FINE_STEPS_FROM = 16 << 20;
// For each GPU: how much may be queued behind its work, and how much may lie idle.
static const size_t MOST_QUEUED = 256 << 20, MOST_IDLE = (size_t)2 << 30;

typedef struct {
  pthread_mutex_t lock;
  Pinned *oldest;
} Cache;

static Cache caches[MAX_GPUS + 1];
// A child shares the blocks with its parent, and may have inherited a lock that is held.
static bool forked;

static void note_fork(void) { forked = true; }
static void watch_forks(void) { pthread_atfork(NULL, NULL, note_fork); }

// Few sizes, so that blocks fit again; but a large one wastes an eighth at most.
static size_t block_size(size_t bytes) {
  size_t power = SMALLEST;
  while (power < bytes) power *= 2;
  size_t step = power > FINE_STEPS_FROM ? power / 16 : power;
  return (bytes + step - 1) / step * step;
}

static void destroy(Pinned *block) {
  if (block->event) block->busy_on->backend->destroy_event(block->busy_on, block->event);
  block->locked_by->backend->release_pinned(block->locked_by, block->data);
  free(block);
}

static Status check_idle(Pinned *block, bool *idle) {
  Device *device = block->busy_on;
  *idle = !block->event;
  if (*idle) return STATUS_OK;
  TRY(device->backend->poll_event(device, block->event, idle));
  if (*idle) {
    device->backend->destroy_event(device, block->event);
    block->event = NULL;
  }
  return STATUS_OK;
}

typedef struct {
  Cache *cache;
  size_t bytes;
  Pinned *found;
  size_t idle_bytes; // if none is found
} Search;

// Done when it has found a block, or when there is room for a new one.
static Status search_cache(void *subject, bool *done) {
  Search *search = subject;
  size_t queued_bytes = search->idle_bytes = 0;
  pthread_mutex_lock(&search->cache->lock);
  for (Pinned **link = &search->cache->oldest, *block; (block = *link); link = &block->next) {
    bool idle = false;
    if (check_idle(block, &idle) != STATUS_OK) continue; // its GPU is dead: waiting would not help
    *(idle ? &search->idle_bytes : &queued_bytes) += block->bytes;
    if (!idle || block->bytes != search->bytes) continue;
    search->found = block;
    *link = block->next;
    break;
  }
  pthread_mutex_unlock(&search->cache->lock);
  *done = search->found || queued_bytes <= MOST_QUEUED + search->bytes;
  return STATUS_OK;
}

static void trim_cache(Cache *cache) {
  Pinned *unused = NULL;
  pthread_mutex_lock(&cache->lock);
  for (Pinned **link = &cache->oldest, *block; (block = *link);) {
    bool idle = false;
    if (check_idle(block, &idle) == STATUS_OK && !idle) {
      link = &block->next;
      continue;
    }
    *link = block->next;
    block->next = unused;
    unused = block;
  }
  pthread_mutex_unlock(&cache->lock);
  for (Pinned *next; unused; unused = next) {
    next = unused->next;
    destroy(unused);
  }
}

// Waiting here, not in the driver, lets the user interrupt.
static Status shrink_cache(Session *session, Cache *cache) {
  for (int i = 1; i <= MAX_GPUS; i++)
    if (session->places[i]) TRY(place_synchronize(session->places[i]));
  trim_cache(cache);
  return STATUS_OK;
}

Status pinned_take(Session *session, Device *gpu, size_t bytes, Pinned **taken) {
  Search search = {&caches[gpu->index], block_size(bytes)};
  if (!forked) TRY(session_wait(session, search_cache, &search));
  if (search.found) {
    *taken = search.found;
    return STATUS_OK;
  }
  if (search.idle_bytes > MOST_IDLE && !session->recording)
    TRY(shrink_cache(session, search.cache));

  Pinned *block = malloc(sizeof *block);
  if (!block) return NO_HOST_MEMORY();
  *block = (Pinned){.bytes = search.bytes, .locked_by = gpu};
  Status status = gpu->backend->allocate_pinned(gpu, block->bytes, &block->data);
  if (status != STATUS_OK) {
    free(block);
    return status;
  }
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_forks);
  *taken = block;
  return STATUS_OK;
}

static Status note_last_use(Pinned *block, Stream *stream) {
  if (!stream || stream->place->backend->is_host) return STATUS_OK;
  block->busy_on = stream->place->device;
  return stream->place->backend->record_event(block->busy_on, stream->handle, false, &block->event);
}

void pinned_give_back(Pinned *block, Stream *last_user) {
  if (forked || note_last_use(block, last_user) != STATUS_OK) {
    destroy(block);
    return;
  }
  Cache *cache = &caches[block->locked_by->index];
  block->next = NULL;
  pthread_mutex_lock(&cache->lock);
  Pinned **link = &cache->oldest;
  while (*link) link = &(*link)->next;
  *link = block;
  pthread_mutex_unlock(&cache->lock);
}

void pinned_trim(void) {
  for (int i = 1; i <= MAX_GPUS && !forked; i++) trim_cache(&caches[i]);
}
