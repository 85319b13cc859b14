// Adding up the sections of a product that was cut along k, always in the same order.
#include "kernels/matmul/operand.cuh"

constexpr int THREADS = 256;

// Only products with small results are cut, so 32 bits count their elements.
template <typename Stored, typename Value = Compute<Stored>>
static __global__ void __launch_bounds__(THREADS)
    add_sections(const Value *sums, int sections, const __grid_constant__ MatmulPlan plan) {
  grid_dependency_wait();
  unsigned element = blockIdx.x * THREADS + threadIdx.x, n = plan.n, area = plan.m * n;
  unsigned matrix = element / area, place = element % area;
  if (matrix >= plan.batch) return;
  sums += matrix * sections * area + place;
  double sum = 0;
#pragma unroll 8
  for (int section = 0; section < sections; section++) sum += sums[section * area];
  Stored *result = static_cast<Stored *>(plan.c.data) + matrix * plan.c.batch_stride +
                   place / n * plan.c.leading + place % n;
  store_result<Stored, Value>(result, sum, plan.alpha, result, plan.beta);
}

cudaError_t matmul_add_sections(const MatmulPlan *plan, const MatmulQueue *queue,
                                const void *sums) {
  unsigned blocks = ceil_div(plan->batch * plan->m * plan->n, THREADS);
  return with_float_dtype(plan->dtype, [&](auto tag) {
    using Stored = typename decltype(tag)::Type;
    return launch_dependent(add_sections<Stored>, {blocks, THREADS}, queue->stream,
                            static_cast<const Compute<Stored> *>(sums),
                            ceil_div(plan->k, queue->section_length), *plan);
  });
}
