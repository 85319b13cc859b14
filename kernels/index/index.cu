// Scattering and adding by lines: a warp goes through each in order, 32 positions at a time, so
// that only the duplicates among those need settling, and nothing is sorted.
#include "kernels/index/indexing.cuh"

namespace {

// The lanes that have the same key.
__device__ unsigned find_peers(uint32_t key) {
#if __CUDA_ARCH__ >= 700
  return __match_any_sync(ALL_LANES, key);
#else
  unsigned peers = 0;
  for (int lane = 0; lane < WARP; lane++)
    peers |= unsigned{__shfl_sync(ALL_LANES, key, lane) == key} << lane;
  return peers;
#endif
}

// Copies `count` elements, with many loads in flight.
template <typename T>
__device__ void copy_line(T *to, int64_t to_step, const T *from, int64_t from_step, int count) {
  constexpr int DEPTH = 16;
#pragma unroll 1
  for (int first = own_lane(); first < count; first += DEPTH * WARP) {
    T elements[DEPTH];
#pragma unroll
    for (int n = 0; n < DEPTH; n++)
      elements[n] = from[min(first + n * WARP, count - 1) * from_step];
#pragma unroll
    for (int n = 0; n < DEPTH; n++)
      if (first + n * WARP < count) to[(first + n * WARP) * to_step] = elements[n];
  }
  __syncwarp();
}

// With `staged` elements, a block is one warp, and has its line of the target in shared memory.
template <typename T, bool Adds>
__global__ void __launch_bounds__(WALK_THREADS, 4)
    scatter_lines(const __grid_constant__ Indexing job, int staged) {
  constexpr int DEPTH = 8;
  extern __shared__ uint64_t dynamic_shared[];
  grid_dependency_wait();
  const int64_t number = staged ? blockIdx.x : walk_item() / WARP;
  if (number >= job.count) return;
  const Line line(job, number);
  const int lane = own_lane();
  T *const home = &line.target<T>(0), *const elements =
                                          staged ? reinterpret_cast<T *>(dynamic_shared) : home;
  const int64_t step = staged ? 1 : job.step[AT_TARGET];
  copy_line(elements, step, home, job.step[AT_TARGET], staged);
#pragma unroll 1
  for (int64_t first = 0; first < job.length; first += DEPTH * WARP) {
    int64_t indices[DEPTH];
    T terms[DEPTH];
#pragma unroll
    for (int n = 0; n < DEPTH; n++) {
      int64_t at = min(first + n * WARP + lane, job.length - 1);
      indices[n] = line.index_at(at);
      terms[n] = line.source<T>(at);
    }
#pragma unroll
    for (int n = 0; n < DEPTH; n++) {
      if (first + n * WARP >= job.length) break;
      bool writes = first + n * WARP + lane < job.length && job.indices.check(indices[n]);
      unsigned peers = find_peers(writes ? indices[n] : 0);
      writes &= peers >> lane == 1; // the last of them
      T *target = elements + (writes ? indices[n] - 1 : 0) * step;
      if constexpr (Adds) {
        Sum<T> sum = writes ? *target : 0;
        if (!writes) peers = 0;
        for (; __any_sync(ALL_LANES, peers); peers &= peers - 1) {
          Sum<T> term = __shfl_sync(ALL_LANES, Sum<T>{terms[n]}, __ffs(peers) - 1);
          if (peers) sum += term;
        }
        terms[n] = static_cast<T>(sum);
      }
      if (writes) *target = terms[n];
      __syncwarp(); // which orders this step's writes before the next one's accesses
    }
  }
  copy_line(home, job.step[AT_TARGET], elements, step, staged);
}

} // namespace

cudaError_t launch_index(const IndexPlan *plan, Fault *fault, cudaStream_t stream) {
  if (!plan->by_lines)
    return (plan->op == INDEX_ADD ? launch_add : launch_move)(*plan, fault, stream);
  auto kernel =
      plan->op == INDEX_SCATTER
          ? with_bits(dtype_size(plan->dtype),
                      [](auto tag) { return scatter_lines<typename decltype(tag)::Type, false>; })
      : plan->dtype == DTYPE_FLOAT32 ? scatter_lines<float, true>
      : plan->dtype == DTYPE_FLOAT64 ? scatter_lines<double, true>
                                     : scatter_lines<uint8_t, true>;
  Walk starts = without_dimension(plan->walk, indexed_dimension(plan->walk));
  // Lines in progress would crowd each other out of the cache. Short ones fit, and a long one that
  // is seldom hit is not worth reading.
  constexpr size_t FEWEST_BYTES = 1 << 10, MOST_BYTES = 48 << 10;
  size_t bytes = plan->size * dtype_size(plan->dtype);
  bool stages = bytes > FEWEST_BYTES && bytes <= MOST_BYTES && plan->size <= 4 * plan->length &&
                (plan->op == INDEX_ADD || bytes > 4 * FEWEST_BYTES) && starts.count <= INT32_MAX;
  Grid grid = stages ? Grid{static_cast<unsigned>(starts.count), WARP, bytes}
                     : walk_grid(starts.count * WARP);
  return launch_dependent(kernel, grid, stream, {*plan, starts, fault}, stages ? plan->size : 0);
}
