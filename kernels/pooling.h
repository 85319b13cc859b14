// The launcher of the pooling and upsampling kernels.
#pragma once

#include <cuda_runtime_api.h>

#include "core/plans/pooling.h"

#ifdef __cplusplus
extern "C" {
#endif

cudaError_t launch_pooling(const PoolingPlan *plan, cudaStream_t stream);

#ifdef __cplusplus
}
#endif
