// Device memory, pools, pinned memory, copies and peer access.
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "machine.h"

// Each GPU has its own range of addresses, and never gives one out twice.
// The start is irregular, so that two small numbers side by side do not look like an address.
static const uintptr_t FIRST_ADDRESS = 0x2001c0de0000;
enum { RANGE_BITS = 41, ALIGNMENT = 256, PAGE = 4096, POOL_STEP = 32 << 20 };

struct CUmemPoolHandle_st {
  int gpu;
  uint64_t used, reserved, threshold;
  bool open_to[MOST_GPUS + 1];
};

static Block *blocks;
static uintptr_t given_out[MOST_GPUS + 1];
static bool peers[MOST_GPUS + 1][MOST_GPUS + 1]; // the first may touch the second's memory

static size_t round_up(size_t bytes, size_t step) { return (bytes + step - 1) / step * step; }

bool was_allocated(const void *address) {
  uintptr_t offset = (uintptr_t)address - FIRST_ADDRESS, gpu = offset >> RANGE_BITS;
  return gpu >= 1 && gpu <= MOST_GPUS && offset - (gpu << RANGE_BITS) < given_out[gpu];
}

Block *block_at(const void *address) {
  Block *block = blocks;
  while (block && (uintptr_t)address - block->address > block->size) block = block->next;
  return block;
}

cudaError_t check_reach(int gpu, const void *address, const char *who) {
  const Block *block = block_at(address);
  if (!block)
    return VIOLATION(cudaErrorIllegalAddress, "%s was given memory that is freed, or the host's",
                     who);
  if (!block->gpu || block->gpu == gpu) return cudaSuccess;
  if (block->pool ? block->pool->open_to[gpu] : peers[gpu][block->gpu]) return cudaSuccess;
  return VIOLATION(cudaErrorIllegalAddress, "%s on GPU %d was given memory of GPU %d", who, gpu,
                   block->gpu);
}

static bool take(int gpu, cudaMemPool_t pool, size_t size) {
  if (!pool) return !gpu || charge(gpu, (int64_t)size);
  if (pool->used + size > pool->reserved) {
    size_t growth = round_up(pool->used + size - pool->reserved, POOL_STEP);
    if (!charge(gpu, (int64_t)growth)) return false;
    pool->reserved += growth;
  }
  pool->used += size;
  return true;
}

static cudaError_t allocate(void **address, size_t size, int gpu, cudaMemPool_t pool, int stream) {
  static int last_id;
  *address = NULL;
  if (!size) return cudaSuccess;
  if (size >> RANGE_BITS || !take(gpu, pool, size)) return remember(cudaErrorMemoryAllocation);
  // Pages that are never written cost nothing, so a small machine can play a large GPU.
  char *bytes = mmap(NULL, size + 1, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  Block *block = malloc(sizeof *block);
  if (bytes == MAP_FAILED || !block || (given_out[gpu] + size) >> RANGE_BITS) abort();
  uintptr_t start =
      gpu ? FIRST_ADDRESS + ((uintptr_t)gpu << RANGE_BITS) + given_out[gpu] : (uintptr_t)bytes;
  given_out[gpu] += round_up(size + 1, ALIGNMENT);
  *block = (Block){++last_id, gpu, start, bytes, size, pool, blocks};
  blocks = block;
  note("allocate gpu=%d stream=%d memory=%d bytes=%zu", gpu, stream, block->id, size);
  *address = (void *)start; // NOLINT(performance-no-int-to-ptr)
  return cudaSuccess;
}

static cudaError_t release(void *address, int gpu, int stream) {
  if (!address) return cudaSuccess;
  Block **link = &blocks;
  while (*link && (*link)->address != (uintptr_t)address) link = &(*link)->next;
  Block *block = *link;
  if (!block)
    return remember(VIOLATION(cudaErrorInvalidValue, "memory was freed twice, or never allocated"));
  if (block->gpu != gpu)
    return remember(
        VIOLATION(cudaErrorInvalidValue, "memory of GPU %d was freed on GPU %d", block->gpu, gpu));
  if (block->pool)
    block->pool->used -= block->size;
  else if (gpu)
    charge(gpu, -(int64_t)block->size);
  note("free gpu=%d stream=%d memory=%d", gpu, stream, block->id);
  *link = block->next;
  munmap(block->bytes, block->size + 1);
  free(block);
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
  ENTER(NEEDS_CONTEXT);
  reload_settings();
  *free = reported_free_bytes(current_gpu);
  *total = (size_t)number(current_gpu, "memory");
  return cudaSuccess;
}

cudaError_t cudaMalloc(void **address, size_t size) {
  ENTER(NEEDS_CONTEXT);
  return allocate(address, size, current_gpu, NULL, 0);
}

cudaError_t cudaFree(void *address) {
  ENTER(RELEASES);
  return release(address, current_gpu, 0);
}

cudaError_t cudaHostAlloc(void **address, size_t size, unsigned flags __attribute__((unused))) {
  ENTER(NEEDS_CONTEXT);
  return allocate(address, size, 0, NULL, 0);
}

cudaError_t cudaFreeHost(void *address) {
  ENTER(RELEASES);
  return release(address, 0, 0);
}

cudaError_t cudaMallocFromPoolAsync(void **address, size_t size, cudaMemPool_t pool,
                                    cudaStream_t stream) {
  ENTER(NEEDS_CONTEXT);
  CHECK(resolve_stream(&stream));
  if (stream->gpu != pool->gpu || stream->recording)
    CHECK(VIOLATION(cudaErrorInvalidValue, "GPU %d's pool was used on a stream of GPU %d%s",
                    pool->gpu, stream->gpu, stream->recording ? " that is recording" : ""));
  return allocate(address, size, pool->gpu, pool, stream->id);
}

cudaError_t cudaFreeAsync(void *address, cudaStream_t stream) {
  ENTER(RELEASES);
  CHECK(resolve_stream(&stream));
  if (stream->recording)
    CHECK(VIOLATION(cudaErrorInvalidValue, "memory was freed on a stream that is recording"));
  return release(address, stream->gpu, stream->id);
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t *pool, const struct cudaMemPoolProps *properties) {
  static struct CUmemPoolHandle_st pools[8 * MOST_GPUS];
  static size_t count;
  ENTER(NEEDS_DRIVER);
  int gpu = gpu_of_ordinal(properties->location.id);
  if (!gpu || number(gpu, "noPools") || count == sizeof pools / sizeof *pools)
    return remember(cudaErrorNotSupported);
  *pool = &pools[count++];
  (*pool)->gpu = gpu;
  return cudaSuccess;
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, enum cudaMemPoolAttr attribute,
                                    void *value) {
  ENTER(NEEDS_DRIVER);
  if (attribute == cudaMemPoolAttrReleaseThreshold) pool->threshold = *(uint64_t *)value;
  return cudaSuccess;
}

cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t pool, enum cudaMemPoolAttr attribute,
                                    void *value) {
  ENTER(NEEDS_DRIVER);
  switch (attribute) {
  case cudaMemPoolAttrReleaseThreshold: *(uint64_t *)value = pool->threshold; break;
  case cudaMemPoolAttrReservedMemCurrent: *(uint64_t *)value = pool->reserved; break;
  case cudaMemPoolAttrUsedMemCurrent: *(uint64_t *)value = pool->used; break;
  default: CHECK(VIOLATION(cudaErrorInvalidValue, "pool attribute %d is not simulated", attribute));
  }
  return cudaSuccess;
}

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, size_t keep) {
  ENTER(RELEASES);
  size_t kept = round_up(keep > pool->used ? keep : pool->used, POOL_STEP);
  if (kept < pool->reserved && charge(pool->gpu, -(int64_t)(pool->reserved - kept)))
    pool->reserved = kept;
  return cudaSuccess;
}

static bool peers_are(const char *state) {
  return setting(0, "peers") && strcmp(setting(0, "peers"), state) == 0;
}

cudaError_t cudaDeviceCanAccessPeer(int *can, int ordinal, int peer) {
  ENTER(NEEDS_DRIVER);
  if (!gpu_of_ordinal(ordinal) || !gpu_of_ordinal(peer)) return remember(cudaErrorInvalidDevice);
  *can = ordinal != peer && !peers_are("unsupported");
  return cudaSuccess;
}

cudaError_t cudaDeviceEnablePeerAccess(int ordinal, unsigned flags __attribute__((unused))) {
  ENTER(NEEDS_CONTEXT);
  int peer = gpu_of_ordinal(ordinal);
  if (!peer || peer == current_gpu) return remember(cudaErrorInvalidDevice);
  if (peers_are("unsupported")) return remember(cudaErrorPeerAccessUnsupported);
  if (peers[current_gpu][peer]) return remember(cudaErrorPeerAccessAlreadyEnabled);
  peers[current_gpu][peer] = true;
  note("peer gpu=%d of=%d", current_gpu, peer);
  return cudaSuccess;
}

cudaError_t cudaDeviceDisablePeerAccess(int ordinal) {
  ENTER(NEEDS_CONTEXT);
  if (!peers[current_gpu][gpu_of_ordinal(ordinal)]) return remember(cudaErrorPeerAccessNotEnabled);
  peers[current_gpu][gpu_of_ordinal(ordinal)] = false;
  return cudaSuccess;
}

cudaError_t cudaMemPoolSetAccess(cudaMemPool_t pool, const struct cudaMemAccessDesc *list,
                                 size_t count) {
  ENTER(NEEDS_DRIVER);
  for (size_t i = 0; i < count; i++) {
    int gpu = gpu_of_ordinal(list[i].location.id);
    bool open = list[i].flags != cudaMemAccessFlagsProtNone;
    if (!gpu || (open && gpu != pool->gpu && peers_are("unsupported")))
      return remember(cudaErrorInvalidDevice);
    pool->open_to[gpu] = open;
    if (open) note("peer gpu=%d of=%d", gpu, pool->gpu);
  }
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *attributes,
                                     const void *address) {
  ENTER(NEEDS_DRIVER);
  const Block *block = block_at(address);
  *attributes = (struct cudaPointerAttributes){cudaMemoryTypeUnregistered, cudaInvalidDeviceId};
  if (!block) return cudaSuccess;
  attributes->type = block->gpu ? cudaMemoryTypeDevice : cudaMemoryTypeHost;
  attributes->device = block->gpu ? ordinal_of(block->gpu) : 0;
  attributes->devicePointer = (void *)address;
  attributes->hostPointer = block->gpu ? NULL : (void *)address;
  return cudaSuccess;
}

// Where the bytes really are.
static cudaError_t locate(const void *address, size_t size, char **bytes) {
  const Block *block = block_at(address);
  *bytes = (char *)address;
  if (!block)
    return was_allocated(address) ? VIOLATION(cudaErrorInvalidValue, "a copy touches freed memory")
                                  : cudaSuccess;
  size_t offset = (uintptr_t)address - block->address;
  if (size > block->size - offset)
    return VIOLATION(cudaErrorInvalidValue, "a copy runs past the end of memory %d", block->id);
  *bytes = block->bytes + offset;
  return cudaSuccess;
}

// With peers = "corrupt", a copy that goes straight from one GPU to another loses its data, as it
// does behind a wrongly set IOMMU. Without peer access a copy goes through the host, and is right;
// with peers = "broken", none is.
static bool loses_data(const Block *to, const Block *from) {
  if (!to || !from || !to->gpu || !from->gpu || to->gpu == from->gpu) return false;
  bool is_direct = peers[to->gpu][from->gpu] || peers[from->gpu][to->gpu] ||
                   (to->pool && to->pool->open_to[from->gpu]) ||
                   (from->pool && from->pool->open_to[to->gpu]);
  return peers_are("broken") || (is_direct && peers_are("corrupt"));
}

static void set_bytes(char *bytes, int value, size_t size) {
  bool is_whole_pages = (uintptr_t)bytes % PAGE == 0 && size % PAGE == 0;
  if (value || !is_whole_pages || madvise(bytes, size, MADV_DONTNEED) != 0)
    memset(bytes, value, size);
}

cudaError_t move_bytes(const Work *work) {
  char *to, *from;
  CHECK(locate(work->operands[0], work->bytes, &to));
  if (work->kind == WORK_SET) {
    set_bytes(to, work->value, work->bytes);
    return cudaSuccess;
  }
  CHECK(locate(work->operands[1], work->bytes, &from));
  if (loses_data(block_at(work->operands[0]), block_at(work->operands[1])))
    set_bytes(to, 0, work->bytes);
  else
    memmove(to, from, work->bytes);
  return cudaSuccess;
}

static int owner(const void *address) { return block_at(address) ? block_at(address)->gpu : 0; }

static cudaError_t copy(void *to, const void *from, size_t bytes, cudaStream_t stream) {
  CHECK(resolve_stream(&stream));
  if ((owner(to) || owner(from)) && owner(to) != stream->gpu && owner(from) != stream->gpu)
    CHECK(VIOLATION(cudaErrorInvalidValue, "a copy on GPU %d was given memory of GPU %d",
                    stream->gpu, owner(to) ? owner(to) : owner(from)));
  return submit(stream, &(Work){WORK_COPY, .operands = {to, from}, .count = 2, .bytes = bytes});
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes,
                            enum cudaMemcpyKind kind __attribute__((unused)), cudaStream_t stream) {
  ENTER(NEEDS_CONTEXT);
  return copy(to, from, bytes, stream);
}

cudaError_t cudaMemcpy(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind) {
  return cudaMemcpyAsync(to, from, bytes, kind, NULL);
}

cudaError_t cudaMemcpyPeerAsync(void *to, int to_ordinal, const void *from, int from_ordinal,
                                size_t bytes, cudaStream_t stream) {
  ENTER(NEEDS_CONTEXT);
  if (owner(to) != gpu_of_ordinal(to_ordinal) || owner(from) != gpu_of_ordinal(from_ordinal))
    CHECK(VIOLATION(cudaErrorInvalidValue, "a peer copy names the wrong GPUs for its memory"));
  return copy(to, from, bytes, stream);
}

cudaError_t cudaMemsetAsync(void *to, int value, size_t bytes, cudaStream_t stream) {
  ENTER(NEEDS_CONTEXT);
  CHECK(resolve_stream(&stream));
  CHECK(check_reach(stream->gpu, to, "a memset"));
  return submit(stream,
                &(Work){WORK_SET, .operands = {to}, .count = 1, .value = value, .bytes = bytes});
}
