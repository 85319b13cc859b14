#include "core/plans/sampling.h"
#include "kernels/common/element.cuh"
#include "kernels/common/walk.cuh"
#include "kernels/elementwise.h"

namespace {

// Each thread makes the samples of one block of random bits.
template <typename Sample>
__global__ void __launch_bounds__(WALK_THREADS) generate(const GeneratePlan plan) {
  grid_dependency_wait();
  constexpr int lanes = sizeof(RandomBits) / sizeof(Sample);
  int64_t block = walk_item(), first = block * lanes;
  if (first >= plan.count) return;
  Sample samples[lanes];
  if constexpr (std::is_same_v<Sample, float>)
    sample_floats(&plan, block, samples);
  else if constexpr (std::is_same_v<Sample, double>)
    sample_doubles(&plan, block, samples);
  else
    sample_integers(&plan, block, samples);

  with_dtype(plan.dtype, [&](auto tag) {
    using T = typename decltype(tag)::Type;
#pragma unroll
    for (int lane = 0; lane < lanes; lane++)
      if (first + lane < plan.count)
        static_cast<T *>(plan.data)[first + lane] = convert<T>(samples[lane]);
  });
}

template <typename Sample>
cudaError_t launch_samples(const GeneratePlan &plan, cudaStream_t stream) {
  return launch_dependent(generate<Sample>,
                          walk_grid(plan.count, sizeof(RandomBits) / sizeof(Sample)), stream, plan);
}

} // namespace

cudaError_t launch_generate(const GeneratePlan *plan, cudaStream_t stream) {
  switch (sample_kind(plan)) {
  case SAMPLE_FLOATS: return launch_samples<float>(*plan, stream);
  case SAMPLE_DOUBLES: return launch_samples<double>(*plan, stream);
  default: return launch_samples<int64_t>(*plan, stream);
  }
}
