// Dispatching an elementwise operation by dtype. Each has its own file, to compile in parallel.
#include "kernels/common/element.cuh"
#include "kernels/elementwise.h"

template <typename T>
cudaError_t launch_map_of(const MapPlan &plan, Fault *fault, cudaStream_t stream);

cudaError_t launch_map(const MapPlan *plan, Fault *fault, cudaStream_t stream) {
  return with_dtype(plan->dtype, [&](auto tag) {
    return launch_map_of<typename decltype(tag)::Type>(*plan, fault, stream);
  });
}
