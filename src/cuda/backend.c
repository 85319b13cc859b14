// A GPU as a device: memory, streams, events and graphs on the CUDA runtime.
#include <stdint.h>

#include "cuda/machine/discovery.h"
#include "cuda/machine/host_memory.h"
#include "cuda/nccl/collectives.h"
#include "cuda/operations.h"
#include "cuda/peer.h"
#include "cuda/runtime.h"

// For releases, which have nobody to tell of a failure: at exit, after a fork or a fatal fault.
#define QUIETLY(device, call)                                                        \
  do {                                                                               \
    CUDA_SCOPE previous_context = NULL;                                              \
    if (cuda_enter(device, &previous_context) == STATUS_OK && (call) != cudaSuccess) \
      cudaGetLastError();                                                            \
  } while (0)

static Status select_gpu(Device *device) {
  CUcontext left_behind = NULL;
  return cuda_enter(device, &left_behind);
}

static Status run(const Operation *operation, const Launch *launch, const void *plan) {
  CUDA_ENTER(launch->device);
  Status status = operation->run(launch, plan);
  if (status == STATUS_FAILED) TRY(cuda_check_fatal(launch->device));
  return status;
}

static Status measure_capacity(Device *device, Capacity *capacity) {
  CUDA_ENTER(device);
  cudaMemPool_t pool = cuda_device(device)->pool;
  uint64_t reserved = device->used;
  if (pool)
    TRY(cuda_check(device,
                   cudaMemPoolGetAttribute(pool, cudaMemPoolAttrReservedMemCurrent, &reserved),
                   "measuring memory"));
  capacity->reserved = reserved;
  TRY(cuda_check(device, cudaMemGetInfo(&capacity->free, &capacity->total), "measuring memory"));
  capacity->free = free_with_page_cache(device, capacity->free, capacity->total);
  return STATUS_OK;
}

static Status allocate(Device *device, void *stream, size_t bytes, void **data) {
  CUDA_ENTER(device);
  cudaMemPool_t pool = cuda_device(device)->pool;
  // A pool takes all that is free before it finds a request too large, and other jobs would starve.
  const size_t worth_checking = (size_t)1 << 30;
  if (pool && bytes >= worth_checking) {
    Capacity capacity;
    TRY(measure_capacity(device, &capacity));
    // `used` counts this request already.
    if (device->used > capacity.reserved + capacity.free)
      return cuda_check(device, cudaErrorMemoryAllocation, "allocating");
  }
  // Kernels read the last elements by an aligned vector, which compute-sanitizer counts whole.
  bytes = (bytes + 15) / 16 * 16;
  cudaError_t error =
      pool ? cudaMallocFromPoolAsync(data, bytes, pool, stream) : cudaMalloc(data, bytes);
  if (pool && error == cudaErrorMemoryAllocation) cudaMemPoolTrimTo(pool, 0);
  return cuda_check(device, error, "allocating");
}

static void release(Device *device, void *stream, void *data) {
  QUIETLY(device, cuda_device(device)->pool ? cudaFreeAsync(data, stream) : cudaFree(data));
}

static void trim(Device *device, void *idle_stream) {
  // The pool lets go only of releases that the host has waited for.
  QUIETLY(device, cudaStreamSynchronize(idle_stream));
  if (cuda_device(device)->pool) QUIETLY(device, cudaMemPoolTrimTo(cuda_device(device)->pool, 0));
}

static Status allocate_pinned(Device *device, size_t bytes, void **data) {
  CUDA_ENTER(device);
  Capacity host;
  TRY(cpu_backend.capacity(device_cpu(), &host));
  if (bytes > host.free) return NO_HOST_MEMORY();
  return cuda_check(device, cudaHostAlloc(data, bytes, cudaHostAllocPortable | cudaHostAllocMapped),
                    "pinning memory");
}

static void release_pinned(Device *device, void *data) { QUIETLY(device, cudaFreeHost(data)); }

static Status holds(Device *device, const void *address, bool *held) {
  CUDA_ENTER(device);
  struct cudaPointerAttributes where;
  TRY(cuda_check(device, cudaPointerGetAttributes(&where, address), "looking up an address"));
  *held = where.type == cudaMemoryTypeManaged ||
          (where.type == cudaMemoryTypeDevice && where.device == cuda_device(device)->ordinal);
  return STATUS_OK;
}

// Ordinary streams keep in order with CUDA's default stream, so that a library that is handed
// `t:pointer()` needs no extra wait. One that records must not, or it would forbid that stream.
static Status create_stream(Device *device, bool for_recording, void **stream) {
  CUDA_ENTER(device);
  unsigned flags = for_recording ? cudaStreamNonBlocking : cudaStreamDefault;
  return cuda_check(device, cudaStreamCreateWithFlags((cudaStream_t *)stream, flags),
                    "making a stream");
}

static void destroy_stream(Device *device, void *stream) {
  QUIETLY(device, cudaStreamDestroy(stream));
}

static Status check_poll(Device *device, cudaError_t answer, bool *done) {
  if (answer != cudaErrorNotReady) TRY(cuda_check(device, answer, "running"));
  TRY(cuda_check_collectives(answer == cudaSuccess));
  *done = answer == cudaSuccess;
  return STATUS_OK;
}

static Status poll_stream(Device *device, void *stream, bool *done) {
  CUDA_ENTER(device);
  return check_poll(device, cudaStreamQuery(stream), done);
}

static Status follow_event(Device *device, void *stream, void *event) {
  CUDA_ENTER(device);
  return cuda_check(device, cudaStreamWaitEvent(stream, event, 0), "ordering streams");
}

static Status record_event(Device *device, void *stream, bool timed, void **recorded) {
  CUDA_ENTER(device);
  cudaEvent_t event = NULL;
  TRY(cuda_check(
      device, cudaEventCreateWithFlags(&event, timed ? cudaEventDefault : cudaEventDisableTiming),
      "making an event"));
  cudaError_t error = cudaEventRecord(event, stream);
  if (error == cudaSuccess)
    *recorded = event;
  else
    cudaEventDestroy(event);
  return cuda_check(device, error, "recording an event");
}

static void destroy_event(Device *device, void *event) { QUIETLY(device, cudaEventDestroy(event)); }

static Status poll_event(Device *device, void *event, bool *done) {
  CUDA_ENTER(device);
  return check_poll(device, cudaEventQuery(event), done);
}

static Status elapsed(Device *device, void *earlier, void *later, double *seconds) {
  CUDA_ENTER(device);
  float milliseconds = 0;
  TRY(cuda_check(device, cudaEventElapsedTime(&milliseconds, earlier, later), "timing"));
  *seconds = milliseconds / 1e3;
  return STATUS_OK;
}

// Relaxed, so that allocations, finalisers and other threads carry on meanwhile.
static Status begin_graph(Device *device, void *stream) {
  CUDA_ENTER(device);
  return cuda_check(device, cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed),
                    "starting to record");
}

static Status end_graph(Device *device, void *stream, void **graph, int *launches) {
  CUDA_ENTER(device);
  cudaGraph_t recorded = NULL;
  TRY(cuda_check(device, cudaStreamEndCapture(stream, &recorded), "recording"));
  size_t nodes = 0;
  cudaError_t error = cudaGraphGetNodes(recorded, NULL, &nodes);
  *launches = (int)nodes;
  if (!error) error = cudaGraphInstantiateWithFlags((cudaGraphExec_t *)graph, recorded, 0);
  cudaGraphDestroy(recorded);
  return cuda_check(device, error, "preparing a graph");
}

static void abandon_graph(Device *device, void *stream) {
  cudaGraph_t recorded = NULL;
  QUIETLY(device, cudaStreamEndCapture(stream, &recorded));
  if (recorded) QUIETLY(device, cudaGraphDestroy(recorded));
}

static Status launch_graph(Device *device, void *stream, void *graph) {
  CUDA_ENTER(device);
  return cuda_check(device, cudaGraphLaunch(graph, stream), "replaying a graph");
}

static void destroy_graph(Device *device, void *graph) {
  QUIETLY(device, cudaGraphExecDestroy(graph));
}

const Backend cuda_backend = {.kind = "cuda",
                              .select = select_gpu,
                              .run = run,
                              .capacity = measure_capacity,
                              .allocate = allocate,
                              .release = release,
                              .trim = trim,
                              .allocate_pinned = allocate_pinned,
                              .release_pinned = release_pinned,
                              .ordinal = cuda_known_ordinal,
                              .holds = holds,
                              .open_peers = cuda_open_peers,
                              .create_stream = create_stream,
                              .destroy_stream = destroy_stream,
                              .poll_stream = poll_stream,
                              .follow_event = follow_event,
                              .record_event = record_event,
                              .destroy_event = destroy_event,
                              .poll_event = poll_event,
                              .elapsed = elapsed,
                              .begin_graph = begin_graph,
                              .end_graph = end_graph,
                              .abandon_graph = abandon_graph,
                              .launch_graph = launch_graph,
                              .destroy_graph = destroy_graph,
                              .compiler = &cuda_compiler,
                              .collectives = &cuda_collectives,
#define REGISTER(name) .name = &cuda_##name,
                              OPERATIONS(REGISTER)};
