#include "core/tensor/sharing.h"

#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "core/runtime/shared_block.h"

typedef struct SharedStorage {
  int references;
  uint64_t id;
  Device *device;
  SharedBlock *block; // NULL while it is empty
  size_t bytes;       // which only grow
  Storage *replicas;
} SharedStorage;

typedef struct SharedTensor {
  uint64_t key; // first, for `compare_keys`
  int references, kept;
  uint64_t version;
  SharedStorage *storage; // NULL if it cannot be shared
  Tensor view;
} SharedTensor;

// It covers every shared tensor and storage. Replacing a replica may destroy its storage.
static pthread_mutex_t mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static void *tensors_by_key;

static void unlock(pthread_mutex_t **held) { pthread_mutex_unlock(*held); }
#define LOCK_SHARING()                                                     \
  __attribute__((cleanup(unlock), unused)) pthread_mutex_t *held = &mutex; \
  pthread_mutex_lock(held)

static Status borrow(Storage *replica, SharedBlock *block) {
  Memory *memory = NULL;
  TRY(memory_borrow_shared(replica->place, block, &memory));
  storage_abandon_memory(replica);
  replica->memory = memory;
  return STATUS_OK;
}

static Status exchange_memory(Storage *replica) {
  SharedStorage *shared = replica->shared;
  if (storage_bytes(replica) > shared->bytes) {
    SharedBlock *block = NULL;
    TRY(memory_share(replica->memory, &block));
    shared_block_release(shared->block);
    shared->block = block;
    shared->bytes = storage_bytes(replica);
  } else if (shared->block) {
    if (shared_block_of(replica->memory) != shared->block) TRY(borrow(replica, shared->block));
    replica->spare = shared->block->bytes - shared->bytes;
  }
  // Copies to and from other GPUs run on their streams, which must follow the other sessions too.
  return storage_expose(replica);
}

static void release_storage(SharedStorage *shared) {
  if (!shared || --shared->references > 0) return;
  shared_block_release(shared->block);
  free(shared);
}

static void add_replica(SharedStorage *shared, Storage *replica) {
  shared->references++;
  replica->id = shared->id;
  replica->shared = shared;
  replica->next_replica = shared->replicas;
  shared->replicas = replica;
}

void storage_stop_sharing(Storage *storage) {
  LOCK_SHARING();
  Storage **link = &storage->shared->replicas;
  while (*link != storage) link = &(*link)->next_replica;
  *link = storage->next_replica;
  release_storage(storage->shared);
}

static void start_sharing(Storage *storage) {
  if (storage->pinned_by || (storage->memory && memory_is_foreign(storage->memory))) return;
  SharedStorage *shared = malloc(sizeof *shared);
  if (!shared) return;
  *shared = (SharedStorage){.id = storage->id, .device = storage->place->device};
  add_replica(shared, storage);
}

static void publish(SharedTensor *shared, const Tensor *replica) {
  if (!replica->storage->shared) start_sharing(replica->storage);
  SharedStorage *previous = shared->storage;
  shared->storage = replica->storage->shared;
  if (shared->storage) shared->storage->references++;
  release_storage(previous);
  shared->view = *replica;
  shared->version++;
}

// Gives a reference to the session's replica, which is made if there is none.
static Status find_replica(SharedStorage *shared, Session *session, Storage **replica) {
  Place *place = NULL;
  TRY(session_place(session, shared->device, &place));
  for (Storage *storage = shared->replicas; storage; storage = storage->next_replica) {
    if (storage->place != place) continue;
    *replica = storage_retain(storage);
    return STATUS_OK;
  }
  TRY(storage_create(place, 0, NULL, replica));
  add_replica(shared, *replica);
  return STATUS_OK;
}

static void adopt(const SharedTensor *shared, Session *session, Tensor *replica) {
  Storage *storage = NULL;
  if (shared->storage) (void)find_replica(shared->storage, session, &storage);
  tensor_release(replica);
  *replica = shared->view;
  replica->storage = storage;
  replica->rearranged_at = ++session->changes;
}

static bool is_usable(const Tensor *tensor) { return tensor->storage && !tensor->storage->freed; }

static bool has_changed(const Share *share, const Tensor *replica) {
  const Tensor *seen = &share->seen;
  return replica->storage->id != share->storage_id || replica->offset != seen->offset ||
         !shape_equal(&replica->shape, &seen->shape) ||
         memcmp(replica->stride, seen->stride, seen->shape.rank * sizeof *seen->stride) != 0;
}

void share_exchange(Share *share, Session *session, Tensor *replica) {
  LOCK_SHARING();
  SharedTensor *shared = share->shared;
  if (is_usable(replica) && has_changed(share, replica))
    publish(shared, replica);
  else if (share->version != shared->version)
    adopt(shared, session, replica);
  share->version = shared->version;
  if (!is_usable(replica)) return;
  share->storage_id = replica->storage->id;
  share->seen = *replica;
  share->seen.storage = NULL;
  // A view must never outreach its memory, so a failure leaves none.
  if (replica->storage->shared && exchange_memory(replica->storage) != STATUS_OK)
    storage_free(replica->storage);
}

static int compare_keys(const void *a, const void *b) {
  uint64_t first = *(const uint64_t *)a, second = *(const uint64_t *)b;
  return (first > second) - (first < second);
}

Status share_open(Share *share, uint64_t key) {
  LOCK_SHARING();
  SharedTensor *fresh = malloc(sizeof *fresh);
  if (!fresh) return NO_HOST_MEMORY();
  *fresh = (SharedTensor){key};
  SharedTensor **found = tsearch(fresh, &tensors_by_key, compare_keys);
  if (!found || *found != fresh) free(fresh);
  if (!found) return NO_HOST_MEMORY();
  *share = (Share){*found};
  share->shared->references++;
  return STATUS_OK;
}

void share_close(Share *share) {
  LOCK_SHARING();
  SharedTensor *shared = share->shared;
  share->shared = NULL;
  if (!shared || --shared->references > 0 || shared->kept > 0) return;
  tdelete(shared, &tensors_by_key, compare_keys);
  release_storage(shared->storage);
  free(shared);
}

void share_keep(const Share *share) {
  LOCK_SHARING();
  share->shared->kept++;
}

void share_drop(const Share *share) {
  LOCK_SHARING();
  if (share->shared->kept > 0) share->shared->kept--;
}
