// Turning CUDA's few error codes into the cause, by looking at the machine.
#pragma once

#include <cuda_runtime_api.h>

#include "core/device/gpus.h"

// Each fills `why` and returns false.
bool diagnose_no_gpu(cudaError_t error, Problem *why);
bool diagnose_fork(Problem *why);
bool diagnose_lost(const Device *device, Problem *why);
bool diagnose_hidden(const Device *device, Problem *why); // NVML lists it, and CUDA does not
bool diagnose_no_code(const Device *device, Problem *why);
bool diagnose_new_ptx(const Device *device, Problem *why); // too new for the driver
bool diagnose_start(const Device *device, cudaError_t error, Problem *why);
