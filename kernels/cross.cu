// The kernel of cross products.
#include "kernels/common/element.cuh"
#include "kernels/common/walk.cuh"
#include "kernels/elementwise.h"

namespace {

template <typename T>
__global__ void __launch_bounds__(WALK_THREADS)
    cross_lines(const __grid_constant__ Lines lines,
                const __grid_constant__ Indexer<LINE_OPERANDS> starts) {
  grid_dependency_wait();
  if (walk_item() >= lines.starts.count) return;
  int64_t offset[LINE_OPERANDS];
  starts.locate(walk_item(), offset);
  auto element = [&](int operand, int k) -> T & {
    return static_cast<T *>(lines.starts.data[operand])[offset[operand] + k * lines.step[operand]];
  };
  Compute<T> a[3], b[3];
#pragma unroll
  for (int k = 0; k < 3; k++) {
    a[k] = convert<Compute<T>>(element(LINE_INPUT, k));
    b[k] = convert<Compute<T>>(element(LINE_EXTRA, k));
  }
#pragma unroll
  for (int k = 0; k < 3; k++) {
    int i = (k + 1) % 3, j = (k + 2) % 3;
    if constexpr (is_integer<T>)
      element(LINE_RESULT, k) = convert<T>(cross_integers(a[i], b[j], a[j], b[i]));
    else
      element(LINE_RESULT, k) = convert<T>(cross_reals(a[i], b[j], a[j], b[i]));
  }
}

} // namespace

cudaError_t launch_cross(const CrossPlan *plan, cudaStream_t stream) {
  const Walk &starts = plan->lines.starts;
  auto kernel =
      with_dtype(plan->dtype, [](auto tag) { return cross_lines<typename decltype(tag)::Type>; });
  return launch_dependent(kernel, walk_grid(starts.count), stream, plan->lines,
                          Indexer<LINE_OPERANDS>(starts));
}
