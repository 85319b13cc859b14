// The launcher of the batched copy kernel.
#pragma once

#include <cuda_runtime_api.h>

#include "core/plans/batched_copy.h"

#ifdef __cplusplus
extern "C" {
#endif

cudaError_t launch_batched_copy(const BatchedCopyPlan *plan, cudaStream_t stream);

#ifdef __cplusplus
}
#endif
