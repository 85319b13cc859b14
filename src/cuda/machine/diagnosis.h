// Turning CUDA's few error codes into the cause, by looking at the machine.
#pragma once

#include <cuda_runtime_api.h>

#include "core/device/gpus.h"

// The first driver release that runs this build's major version of CUDA.
enum { OLDEST_DRIVER = CUDART_VERSION >= 13000 ? 580 : 525 };

// Each fills `why` and returns false.
bool diagnose_no_gpu(cudaError_t error, Problem *why);
bool diagnose_fork(Problem *why);
bool diagnose_lost(const Device *device, Problem *why);
bool diagnose_hidden(const Device *device, Problem *why); // NVML lists it, and CUDA does not
bool diagnose_start(const Device *device, cudaError_t error, Problem *why);
