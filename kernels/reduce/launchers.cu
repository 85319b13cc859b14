// Dispatching reductions, scans and softmax by dtype. Each has its own file, for parallel builds.
#include "kernels/reduce/launchers.h"

#include "kernels/common/element.cuh"
#include "kernels/reduce/launch_config.h"

template <typename T> cudaError_t launch_reduce_of(const ReducePlan &, void *, cudaStream_t);
template <typename T> cudaError_t launch_scan_of(const ScanPlan &, void *, cudaStream_t);
template <typename T> cudaError_t launch_softmax_of(const SoftmaxPlan &, void *, cudaStream_t);

size_t reduce_scratch_bytes(const ReducePlan *plan) {
  return count_partials(divide_reduction(*plan), plan->lines, lines_per_result(plan)) *
         PARTIAL_BYTES;
}

cudaError_t launch_reduce(const ReducePlan *plan, void *scratch, cudaStream_t stream) {
  return with_dtype(plan->dtype, [&](auto tag) {
    return launch_reduce_of<typename decltype(tag)::Type>(*plan, scratch, stream);
  });
}

size_t scan_scratch_bytes(const ScanPlan *plan) {
  return count_partials(divide_scan(*plan), plan->lines) * PARTIAL_BYTES;
}

cudaError_t launch_scan(const ScanPlan *plan, void *scratch, cudaStream_t stream) {
  return with_dtype(plan->dtype, [&](auto tag) {
    return launch_scan_of<typename decltype(tag)::Type>(*plan, scratch, stream);
  });
}

size_t softmax_scratch_bytes(const SoftmaxPlan *plan) {
  return count_partials(divide_softmax(*plan), plan->lines) * PARTIAL_BYTES;
}

cudaError_t launch_softmax(const SoftmaxPlan *plan, void *scratch, cudaStream_t stream) {
  return with_float_dtype(plan->dtype, [&](auto tag) {
    return launch_softmax_of<typename decltype(tag)::Type>(*plan, scratch, stream);
  });
}
