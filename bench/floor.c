// What no library can beat, for operations.lua to call on the current GPU. Each function makes that
// many calls, waits for them, and returns CUDA's error code. The caller loads the driver's library.
#include <cuda.h>
#include <cuda_runtime_api.h>

#define EXPORTED __attribute__((visibility("default")))

static cudaStream_t stream;
static CUfunction empty_kernel;

static int finish(void) {
  cudaError_t error = cudaStreamSynchronize(stream);
  return (int)(error ? error : cudaGetLastError());
}

EXPORTED int floor_open(void) {
  static const char ptx[] =
      ".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry empty() { ret; }\n";
  CUmodule module = NULL;
  cudaStreamCreate(&stream);
  CUresult error = cuModuleLoadData(&module, ptx);
  if (!error) error = cuModuleGetFunction(&empty_kernel, module, "empty");
  return error ? (int)error : finish();
}

EXPORTED int floor_launch(int calls) {
  CUresult error = CUDA_SUCCESS;
  for (int i = 0; i < calls && !error; i++)
    error = cuLaunchKernel(empty_kernel, 1, 1, 1, 1, 1, 1, 0, stream, NULL, NULL);
  return error ? (int)error : finish();
}

EXPORTED int floor_copy(int calls, void *target, const void *source, size_t bytes) {
  for (int i = 0; i < calls; i++)
    cudaMemcpyAsync(target, source, bytes, cudaMemcpyDeviceToDevice, stream);
  return finish();
}
