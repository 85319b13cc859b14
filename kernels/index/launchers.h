// Launchers for indexing, sorting and masks.
#pragma once

#include <cuda_runtime_api.h>

#include "core/plans/fault.h"
#include "core/plans/index.h"
#include "core/plans/mask.h"
#include "core/plans/sort.h"

#ifdef __cplusplus
extern "C" {
#endif

cudaError_t launch_index(const IndexPlan *plan, Fault *fault, cudaStream_t stream);
cudaError_t launch_mask(const MaskPlan *plan, Fault *fault, cudaStream_t stream);

size_t sort_scratch_bytes(const SortPlan *plan);
cudaError_t launch_sort(const SortPlan *plan, void *scratch, cudaStream_t stream);
// For a plan that keeps one place of each row.
cudaError_t launch_select(const SortPlan *plan, cudaStream_t stream);
// The sorts to which `launch_sort` hands over: by a block for each row, and by the whole GPU.
size_t row_radix_scratch_bytes(const SortPlan *plan);
cudaError_t launch_row_radix_sort(const SortPlan *plan, void *scratch, cudaStream_t stream);
size_t radix_scratch_bytes(const SortPlan *plan);
cudaError_t launch_radix_sort(const SortPlan *plan, void *scratch, cudaStream_t stream);

#ifdef __cplusplus
}
#endif
