// What every part of the CUDA backend needs: a started device, made current, and errors in words.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include "core/device/device.h"

extern const Backend cuda_backend;

// A GPU that this process has started.
typedef struct {
  int ordinal;    // CUDA's number for it
  int capability; // 90 for compute capability 9.0
  int multiprocessors;
  int shared_bytes; // the most that a block may ask for
  bool has_fast_float64;
  bool cooperates; // it can launch blocks that wait for each other
  CUcontext context;
  cudaMemPool_t pool; // NULL where the device has no stream-ordered allocator
} CudaDevice;

// Valid inside an operation, its `prepare`, and after CUDA_ENTER.
const CudaDevice *cuda_device(const Device *device);

// Turns an error into a status. `doing` completes "GPU 1 failed while …".
Status cuda_check(const Device *device, cudaError_t error, const char *doing);

// Fails if the current device has had a fatal fault, which libraries report as an ordinary error.
Status cuda_check_fatal(const Device *device);

// Starts the device if need be and makes it current. `previous` receives the context to go back
// to: NULL if the thread had none, so that going back never starts an unused GPU.
Status cuda_enter(const Device *device, CUcontext *previous);
void cuda_leave(CUcontext *previous);

// Makes the device current until the end of the enclosing block.
#define CUDA_SCOPE __attribute__((cleanup(cuda_leave))) CUcontext
#define CUDA_ENTER(device)            \
  CUDA_SCOPE previous_context = NULL; \
  TRY(cuda_enter(device, &previous_context))
