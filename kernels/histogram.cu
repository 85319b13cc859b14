// A histogram in three launches: clear the counts and find the range, count, and convert. Each
// block counts in its shared memory first, if the bins fit.
#include "kernels/common/element.cuh"
#include "kernels/common/fault.cuh"
#include "kernels/common/walk.cuh"
#include "kernels/statistics.h"

namespace {

constexpr int MOST_BLOCKS = 512, MOST_SHARED_BINS = 11 << 10;
template <typename T> constexpr int EACH = sizeof(T) < 8 ? 16 : 8;

using Count = unsigned long long;

struct Counting {
  HistogramPlan plan;
  bool finds_range;
  Range *ranges; // each block's
  Count *counts;
  Indexer<1> indexer;
};

// Calls `visit(x)` for this thread's share of the elements.
template <typename T, typename Visit>
__device__ void each_element(const Counting &job, Visit visit) {
  const T *elements = static_cast<const T *>(job.plan.walk.data[0]);
  const int64_t count = job.plan.walk.count;
  constexpr int round = EACH<T> * WALK_THREADS;
#pragma unroll 1
  for (int64_t first = walk_item(EACH<T>); first < count; first += int64_t{gridDim.x} * round) {
    const int left = static_cast<int>(min(count - first, int64_t{round}));
    T loaded[EACH<T>];
#pragma unroll
    for (int n = 0; n < EACH<T>; n++) {
      int64_t item = first + min(n * WALK_THREADS, left - 1), offset[1] = {item};
      if (job.indexer.rank > 1 || job.indexer.stride[0][0] != 1) job.indexer.locate(item, offset);
      loaded[n] = elements[offset[0]];
    }
#pragma unroll
    for (int n = 0; n < EACH<T>; n++)
      if (n * WALK_THREADS < left) visit(convert<Compute<T>>(loaded[n]));
  }
}

__device__ Range merge_in_block(Range range) {
  __shared__ Range of_warp[WALK_THREADS / WARP];
  for (int distance = 1; distance < WARP; distance *= 2)
    range = range_merge(range, {__shfl_xor_sync(ALL_LANES, range.from, distance),
                                __shfl_xor_sync(ALL_LANES, range.to, distance)});
  if (threadIdx.x % WARP == 0) of_warp[threadIdx.x / WARP] = range;
  __syncthreads();
  for (Range other : of_warp) range = range_merge(range, other);
  return range;
}

template <typename T>
__global__ void __launch_bounds__(WALK_THREADS, 4)
    begin_counting(const __grid_constant__ Counting job) {
  grid_dependency_wait();
  for (int64_t bin = walk_item(); bin < job.plan.bins; bin += gridDim.x * WALK_THREADS)
    job.counts[bin] = 0;
  if (!job.finds_range) return;
  using Real = std::conditional_t<std::is_same_v<Compute<T>, float>, float, double>;
  Real lowest = INFINITY, highest = -INFINITY;
  each_element<T>(job, [&](Real x) {
    if (!isfinite(x)) return;
    lowest = fmin(lowest, x);
    highest = fmax(highest, x);
  });
  Range range = merge_in_block({lowest, highest});
  if (threadIdx.x == 0) job.ranges[blockIdx.x] = range;
}

template <typename T>
__global__ void __launch_bounds__(WALK_THREADS, 4)
    count_elements(const __grid_constant__ Counting job) {
  extern __shared__ unsigned block_counts[];
  const int shared_bins = job.plan.bins <= MOST_SHARED_BINS ? job.plan.bins : 0;
  for (int bin = threadIdx.x; bin < shared_bins; bin += WALK_THREADS) block_counts[bin] = 0;
  __syncthreads();
  grid_dependency_wait();
  Range range = job.plan.range;
  if (job.finds_range) {
    range = EMPTY_RANGE;
    for (unsigned block = threadIdx.x; block < gridDim.x; block += WALK_THREADS)
      range = range_merge(range, job.ranges[block]);
    range = merge_in_block(range);
  }
  const Binning binning = binning_for(&job.plan, range);
  each_element<T>(job, [&](double x) {
    if (!range_holds(job.plan.counted, x)) return;
    int64_t bin = bin_of(&binning, x);
    if (shared_bins)
      atomicAdd(block_counts + bin, 1);
    else
      atomicAdd(job.counts + bin, 1);
  });
  __syncthreads();
  for (int bin = threadIdx.x; bin < shared_bins; bin += WALK_THREADS)
    if (block_counts[bin]) atomicAdd(job.counts + bin, block_counts[bin]);
}

__global__ void __launch_bounds__(WALK_THREADS)
    write_counts(void *result, Dtype dtype, const Count *counts, int64_t bins, Fault *fault) {
  grid_dependency_wait();
  int64_t bin = walk_item();
  if (bin >= bins) return;
  auto count = static_cast<int64_t>(counts[bin]);
  if (!holds_count(dtype, count)) raise_fault(fault, FAULT_COUNT, count, dtype);
  with_dtype(dtype, [&](auto tag) {
    using T = typename decltype(tag)::Type;
    static_cast<T *>(result)[bin] = convert<T>(count);
  });
}

} // namespace

size_t histogram_scratch_bytes(const HistogramPlan *plan) {
  return MOST_BLOCKS * sizeof(Range) + plan->bins * sizeof(Count);
}

cudaError_t launch_histogram(const HistogramPlan *plan, void *scratch, Fault *fault,
                             cudaStream_t stream) {
  auto *ranges = static_cast<Range *>(scratch);
  Counting job = {*plan, plan->range.from == plan->range.to, ranges,
                  reinterpret_cast<Count *>(ranges + MOST_BLOCKS), Indexer<1>(plan->walk)};
  cudaError_t error = with_dtype(plan->dtype, [&](auto tag) {
    using T = typename decltype(tag)::Type;
    Grid grid = walk_grid(std::max(plan->walk.count, plan->bins), EACH<T>);
    grid.blocks.x = std::min<unsigned>(grid.blocks.x, MOST_BLOCKS);
    cudaError_t begun = launch_dependent(begin_counting<T>, grid, stream, job);
    grid.shared_bytes = plan->bins <= MOST_SHARED_BINS ? plan->bins * sizeof(unsigned) : 0;
    return begun != cudaSuccess ? begun : launch_dependent(count_elements<T>, grid, stream, job);
  });
  if (error != cudaSuccess) return error;
  return launch_dependent(write_counts, walk_grid(plan->bins), stream, plan->result,
                          plan->result_dtype, job.counts, plan->bins, fault);
}
