#include "core/runtime/pinned.h"

#include <pthread.h>
#include <stdlib.h>

static const size_t SMALLEST = 4096, FINE_STEPS_FROM = 16 << 20;
// For each GPU: how much may be queued behind its work, and how much may lie idle.
static const size_t MOST_QUEUED = 256 << 20, MOST_IDLE = (size_t)2 << 30;

enum { SIZES = 64 * 8 }; // eight in each doubling

typedef struct {
  pthread_mutex_t lock;
  Pinned *oldest_busy, *newest_busy;
  Pinned *idle[SIZES];
  size_t idle_bytes;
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

static Pinned **idle_of_size(Cache *cache, size_t bytes) {
  int power = 63 - __builtin_clzll(bytes);
  return &cache->idle[8 * power + (int)(bytes >> (power - 3) & 7)];
}

static void forget_event(Pinned *block) {
  if (block->event) block->busy_on->backend->destroy_event(block->busy_on, block->event);
  block->event = NULL;
}

static void destroy(Pinned *block) {
  forget_event(block);
  block->locked_by->backend->release_pinned(block->locked_by, block->data);
  free(block);
}

// This and the next two need the cache's lock.
static void file_block(Cache *cache, Pinned *block) {
  if (block->event) {
    block->next = NULL;
    *(cache->oldest_busy ? &cache->newest_busy->next : &cache->oldest_busy) = block;
    cache->newest_busy = block;
    return;
  }
  Pinned **idle = idle_of_size(cache, block->bytes);
  block->next = *idle;
  *idle = block;
  cache->idle_bytes += block->bytes;
}

static Pinned *pop_idle(Cache *cache, Pinned **idle) {
  Pinned *block = *idle;
  if (!block) return NULL;
  *idle = block->next;
  cache->idle_bytes -= block->bytes;
  return block;
}

// Refiles the busy blocks that have become idle, until `wanted` has one. Returns the bytes passed
// that are still busy. A dead GPU's blocks are not counted, as waiting would not help; without
// `wanted` they are refiled too.
static size_t poll_busy(Cache *cache, Pinned *const *wanted) {
  size_t busy_bytes = 0;
  Pinned *previous = NULL;
  for (Pinned **link = &cache->oldest_busy, *block; (block = *link) && !(wanted && *wanted);) {
    bool idle = false, alive = block->busy_on->backend->poll_event(block->busy_on, block->event,
                                                                   &idle) == STATUS_OK;
    if (alive ? !idle : wanted != NULL) {
      busy_bytes += alive ? block->bytes : 0;
      link = &(previous = block)->next;
      continue;
    }
    *link = block->next;
    if (block == cache->newest_busy) cache->newest_busy = previous;
    forget_event(block);
    file_block(cache, block);
  }
  return busy_bytes;
}

typedef struct {
  Cache *cache;
  size_t bytes;
  Pinned *found;
  size_t idle_bytes;
} Search;

// Done when it has found a block, or when there is room for a new one.
static Status search_cache(void *subject, bool *done) {
  Search *search = subject;
  Cache *cache = search->cache;
  Pinned **idle = idle_of_size(cache, search->bytes);
  pthread_mutex_lock(&cache->lock);
  size_t busy_bytes = poll_busy(cache, idle);
  search->found = pop_idle(cache, idle);
  search->idle_bytes = cache->idle_bytes;
  pthread_mutex_unlock(&cache->lock);
  *done = search->found || busy_bytes <= MOST_QUEUED + search->bytes;
  return STATUS_OK;
}

static void trim_cache(Cache *cache) {
  Pinned *unused = NULL;
  pthread_mutex_lock(&cache->lock);
  poll_busy(cache, NULL);
  for (Pinned **idle = cache->idle; cache->idle_bytes > 0; idle++)
    for (Pinned *block; (block = pop_idle(cache, idle)); unused = block) block->next = unused;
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
  pthread_mutex_lock(&cache->lock);
  file_block(cache, block);
  pthread_mutex_unlock(&cache->lock);
}

void pinned_trim(void) {
  for (int i = 1; i <= MAX_GPUS && !forked; i++) trim_cache(&caches[i]);
}
