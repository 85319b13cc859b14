// The negative log-likelihood. One block does all of a small batch. For a large one, a first kernel
// leaves each block's sums, and every block of the second adds those up in the same order.
#include "kernels/nn/likelihood.h"

#include "kernels/common/fault.cuh"
#include "kernels/nn/block.cuh"

namespace {

constexpr int THREADS = 256, TARGETS_FOR_A_THREAD = 4;
enum { SCORES, WEIGHTS, SUMS };

unsigned blocks_for(const LikelihoodPlan *plan) {
  return static_cast<unsigned>(
      std::min<int64_t>(ceil_div(plan->count, THREADS * TARGETS_FOR_A_THREAD), THREADS));
}

// Calls `visit(weight, offset of the score)` for this thread's share of the targets that count.
template <typename T, typename Visit>
__device__ void each_target(const LikelihoodPlan &plan, Fault *fault, Visit visit) {
  const auto *weight = static_cast<const Compute<T> *>(plan.weight);
#pragma unroll 1
  for (int64_t nth = blockIdx.x * THREADS + threadIdx.x; nth < plan.count;
       nth += int64_t{gridDim.x} * THREADS) {
    int64_t target = plan.targets[nth];
    if (target == plan.ignored) continue;
    if (is_class(&plan, target))
      visit(weight ? weight[target - 1] : 1, score_offset(&plan, nth, target));
    else
      raise_fault(fault, FAULT_CLASS, target, plan.classes);
  }
}

template <typename T>
__device__ void add_targets(const LikelihoodPlan &plan, Fault *fault, double (&sums)[SUMS]) {
  each_target<T>(plan, fault, [&](double weight, int64_t offset) {
    sums[WEIGHTS] += weight;
    if (plan.scores && weight != 0)
      sums[SCORES] += weight * convert<Compute<T>>(static_cast<const T *>(plan.scores)[offset]);
  });
}

template <typename T>
__global__ void __launch_bounds__(THREADS)
    sum_blocks(const __grid_constant__ LikelihoodPlan plan, double *partials, Fault *fault) {
  grid_dependency_wait();
  double sums[SUMS] = {};
  add_targets<T>(plan, fault, sums);
  sum_along_x(sums);
  if (threadIdx.x == 0)
    for (int i = 0; i < SUMS; i++) partials[blockIdx.x * SUMS + i] = sums[i];
}

template <typename T>
__global__ void __launch_bounds__(THREADS)
    finish(const __grid_constant__ LikelihoodPlan plan, double *partials, Fault *fault) {
  grid_dependency_wait();
  double sums[SUMS] = {};
  if (gridDim.x == 1)
    add_targets<T>(plan, fault, sums);
  else if (threadIdx.x < gridDim.x)
    for (int i = 0; i < SUMS; i++) sums[i] = partials[threadIdx.x * SUMS + i];
  sum_along_x(sums);
  double slope = likelihood_slope(&plan, sums[WEIGHTS]);
  auto put = [&](int64_t offset, double value) {
    static_cast<T *>(plan.result)[offset] = convert<T>(static_cast<Compute<T>>(value));
  };
  if (!plan.scores) {
    each_target<T>(plan, fault,
                   [&](double weight, int64_t offset) { put(offset, slope * weight); });
  } else if (blockIdx.x == 0 && threadIdx.x == 0) {
    put(0, slope * sums[SCORES] + 0);
    put(1, sums[WEIGHTS]);
  }
}

} // namespace

size_t likelihood_scratch_bytes(const LikelihoodPlan *plan) {
  size_t blocks = blocks_for(plan);
  return blocks > 1 ? blocks * SUMS * sizeof(double) : 0;
}

cudaError_t launch_likelihood(const LikelihoodPlan *plan, void *scratch, Fault *fault,
                              cudaStream_t stream) {
  return with_float_dtype(plan->dtype, [&](auto tag) {
    using T = typename decltype(tag)::Type;
    Grid grid = {blocks_for(plan), THREADS};
    auto *partials = static_cast<double *>(scratch);
    if (grid.blocks.x > 1) {
      cudaError_t error = launch_dependent(sum_blocks<T>, grid, stream, *plan, partials, fault);
      if (error != cudaSuccess) return error;
    }
    return launch_dependent(finish<T>, grid, stream, *plan, partials, fault);
  });
}
