// Launchers for reductions, scans and softmax, and the bytes of scratch that each needs.
#pragma once

#include <cuda_runtime_api.h>

#include "core/plans/reduce.h"
#include "core/plans/scan.h"
#include "core/plans/softmax.h"

#ifdef __cplusplus
extern "C" {
#endif

size_t reduce_scratch_bytes(const ReducePlan *plan);
cudaError_t launch_reduce(const ReducePlan *plan, void *scratch, cudaStream_t stream);

size_t scan_scratch_bytes(const ScanPlan *plan);
cudaError_t launch_scan(const ScanPlan *plan, void *scratch, cudaStream_t stream);

size_t softmax_scratch_bytes(const SoftmaxPlan *plan);
cudaError_t launch_softmax(const SoftmaxPlan *plan, void *scratch, cudaStream_t stream);

#ifdef __cplusplus
}
#endif
