// Which launches may be retried. Running out of memory, as loading a kernel can, makes the caller
// collect and start again.
#pragma once

#include <cuda_runtime_api.h>

// For a launch that follows one which may have updated the result in place, and must not run twice.
static inline cudaError_t without_retry(cudaError_t error) {
  return error == cudaErrorMemoryAllocation ? cudaErrorLaunchOutOfResources : error;
}
