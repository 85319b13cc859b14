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

template <typename T, bool Adds>
__global__ void __launch_bounds__(WALK_THREADS)
    scatter_lines(const __grid_constant__ Indexing job) {
  constexpr int DEPTH = 4;
  grid_dependency_wait();
  if (walk_item() / WARP >= job.count) return;
  const Line line(job, walk_item() / WARP);
  const int lane = threadIdx.x % WARP;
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
      T *target = &line.target<T>(writes ? indices[n] - 1 : 0);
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
  return launch_dependent(kernel, walk_grid(starts.count * WARP), stream, {*plan, starts, fault});
}
