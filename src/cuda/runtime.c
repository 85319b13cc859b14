#include "cuda/runtime.h"

#include <pthread.h>
#include <stdint.h>

#include "cuda/driver.h"
#include "cuda/machine/discovery.h"
#include "cuda/modules.h"

static struct {
  pthread_mutex_t lock;
  atomic_bool started;
  CudaDevice state;
} gpus[MAX_GPUS + 1]; // glibc's mutex initialiser is all zeros

const CudaDevice *cuda_device(const Device *device) { return &gpus[device->index].state; }

static bool is_fatal(cudaError_t error) {
  // By number, as older toolkits lack some of the names.
  static const int fatal[] = {214, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911};
  for (size_t i = 0; i < sizeof fatal / sizeof *fatal; i++)
    if ((int)error == fatal[i]) return true;
  return false;
}

Status cuda_check(const Device *device, cudaError_t error, const char *doing) {
  if (error == cudaSuccess) return STATUS_OK;
  cudaGetLastError(); // or other CUDA code on this thread would take it for its own
  if (is_fatal(error))
    return FAIL(STATUS_FAILED,
                "%s has had a fatal fault: %s. CUDA cannot recover from that, so this "
                "process must restart to use it again. The CPU device still works",
                device->label, cudaGetErrorString(error));
  return FAIL(error == cudaErrorMemoryAllocation ? STATUS_OUT_OF_MEMORY : STATUS_FAILED,
              "%s failed while %s: %s", device->label, doing, cudaGetErrorString(error));
}

Status cuda_check_fatal(const Device *device) {
  size_t free, total;
  cudaError_t error =
      cudaMemGetInfo(&free, &total); // unlike a query of a stream, safe in a capture
  cudaGetLastError();
  return is_fatal(error) ? cuda_check(device, error, "running") : STATUS_OK;
}

static Status read_attribute(const Device *device, int ordinal, enum cudaDeviceAttr attribute,
                             int *value) {
  return cuda_check(device, cudaDeviceGetAttribute(value, attribute, ordinal), "starting");
}

// A pool of our own, so that its settings and its trimming touch no other library's memory.
static Status create_pool(const Device *device, CudaDevice *state) {
  int supported = 0;
  TRY(read_attribute(device, state->ordinal, cudaDevAttrMemoryPoolsSupported, &supported));
  if (!supported) return STATUS_OK;
  struct cudaMemPoolProps properties = {.allocType = cudaMemAllocationTypePinned,
                                        .location = {cudaMemLocationTypeDevice, state->ordinal}};
  uint64_t keep_everything = UINT64_MAX;
  if (!state->pool)
    TRY(cuda_check(device, cudaMemPoolCreate(&state->pool, &properties), "starting"));
  return cuda_check(
      device,
      cudaMemPoolSetAttribute(state->pool, cudaMemPoolAttrReleaseThreshold, &keep_everything),
      "starting");
}

static Status start(const Device *device, CudaDevice *state) {
  TRY(cuda_ordinal(device, &state->ordinal));
  TRY(driver_load());
  CUDA_SCOPE previous = NULL;
  driver.cuCtxGetCurrent(&previous);
  cudaError_t error = cudaSetDevice(state->ordinal);
  if (error != cudaSuccess) {
    cudaGetLastError();
    return cuda_explain_start(device, error);
  }
  driver.cuCtxGetCurrent(&state->context);

  int major = 0, minor = 0, float64_slowness = 0, cooperates = 0;
  TRY(read_attribute(device, state->ordinal, cudaDevAttrComputeCapabilityMajor, &major));
  TRY(read_attribute(device, state->ordinal, cudaDevAttrComputeCapabilityMinor, &minor));
  TRY(read_attribute(device, state->ordinal, cudaDevAttrMultiProcessorCount,
                     &state->multiprocessors));
  TRY(read_attribute(device, state->ordinal, cudaDevAttrSingleToDoublePrecisionPerfRatio,
                     &float64_slowness));
  TRY(read_attribute(device, state->ordinal, cudaDevAttrMaxSharedMemoryPerBlockOptin,
                     &state->shared_bytes));
  TRY(read_attribute(device, state->ordinal, cudaDevAttrCooperativeLaunch, &cooperates));
  state->cooperates = cooperates;
  state->capability = 10 * major + minor;
  state->has_fast_float64 = float64_slowness <= 2;
  TRY(cuda_load_modules(device, state->capability));
  return create_pool(device, state);
}

static Status start_once(const Device *device) {
  if (gpus[device->index].started) return STATUS_OK;
  pthread_mutex_lock(&gpus[device->index].lock);
  Status status =
      gpus[device->index].started ? STATUS_OK : start(device, &gpus[device->index].state);
  gpus[device->index].started = status == STATUS_OK;
  pthread_mutex_unlock(&gpus[device->index].lock);
  return status;
}

Status cuda_enter(const Device *device, CUcontext *previous) {
  TRY(cuda_check_fork());
  TRY(start_once(device));
  CUcontext current = NULL;
  driver.cuCtxGetCurrent(&current);
  if (current == cuda_device(device)->context) return STATUS_OK;
  *previous = current;
  return cuda_check(device, cudaSetDevice(cuda_device(device)->ordinal), "being made current");
}

void cuda_leave(CUcontext *previous) {
  if (*previous) driver.cuCtxSetCurrent(*previous);
}
