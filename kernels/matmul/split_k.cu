// The second kernel of split-k: adding up the partial sums, always in the same order.
#include "kernels/matmul/epilogue.cuh"
#include "kernels/matmul/operand.cuh"

constexpr int THREADS = 256;

// Only products with small results are split, so 32 bits count their elements. A block's threads
// form blockDim.y slices, which share out the splits.
template <typename Stored, typename Value = Compute<Stored>>
static __global__ void __launch_bounds__(THREADS)
    reduce_splits(const Value *partials, int splits, unsigned batch, unsigned m, unsigned n,
                  Epilogue<Stored> epilogue) {
  __shared__ double slices[THREADS];
  grid_dependency_wait();
  unsigned element = blockIdx.x * blockDim.x + threadIdx.x, area = m * n;
  unsigned matrix = element / area, place = element % area;
  partials += matrix * splits * area + place;
  double sum = 0;
  if (matrix < batch)
#pragma unroll 8
    for (int split = threadIdx.y; split < splits; split += blockDim.y)
      sum += partials[split * area];
  if (blockDim.y > 1) {
    slices[threadIdx.y * blockDim.x + threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.y > 0) return;
    for (unsigned slice = 1; slice < blockDim.y; slice++)
      sum += slices[slice * blockDim.x + threadIdx.x];
  }
  if (matrix < batch) epilogue.store(matrix, place / n, place % n, sum);
}

cudaError_t matmul_reduce_splits(const MatmulPlan *plan, const MatmulQueue *queue,
                                 const void *partials) {
  int splits = ceil_div(plan->k, queue->tiling.split_length);
  unsigned slices = splits > 64   ? 8
                    : splits > 32 ? 4
                    : splits > 16 ? 2
                                  : 1,
           width = THREADS / slices;
  unsigned blocks = ceil_div(plan->batch * plan->m * plan->n, width);
  return with_float_dtype(matmul_result_dtype(plan), [&](auto tag) {
    using Stored = typename decltype(tag)::Type;
    return launch_dependent(reduce_splits<Stored>, {blocks, {width, slices}}, queue->stream,
                            static_cast<const Compute<Stored> *>(partials), splits, plan->batch,
                            plan->m, plan->n, Epilogue<Stored>::of(*plan));
  });
}
