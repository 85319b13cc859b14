// The launcher of the kernel that checks each collective.
#pragma once

#include <cuda_runtime_api.h>

#include "core/plans/checksum.h"

#ifdef __cplusplus
extern "C" {
#endif

cudaError_t launch_checksum(const ChecksumPlan *plan, ChecksumTally *tally, cudaStream_t stream);

#ifdef __cplusplus
}
#endif
