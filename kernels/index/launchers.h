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

// `shared_bytes` is the most that a block may ask for.
cudaError_t launch_index(const IndexPlan *plan, int shared_bytes, Fault *fault,
                         cudaStream_t stream);
// For a plan that is `by_places`. Its scratch is that of as many pairs as the walk has elements.
cudaError_t launch_sorted_add(const IndexPlan *plan, void *scratch, Fault *fault,
                              cudaStream_t stream);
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

// A stable sort by the keys' low `bits`, in scratch memory: fill `pairs_in`, and read `sorted`.
typedef struct {
  uint32_t *keys, *values;
} WordPairs;
size_t pairs_scratch_bytes(int64_t count);
WordPairs pairs_in(void *scratch, int64_t count);
cudaError_t sort_pairs(void *scratch, int64_t count, int bits, WordPairs *sorted,
                       cudaStream_t stream);

#ifdef __cplusplus
}
#endif
