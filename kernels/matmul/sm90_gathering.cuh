// Split-k within a cluster, which is a column of the grid. Each warp's sums go to the same warp of
// one of its blocks, which adds them in a fixed order.
#pragma once

#include "kernels/common/warp.cuh"
#include "kernels/matmul/sm90.cuh"
#include "kernels/matmul/tiling.h"

__device__ inline void add_vector(float *sums, float4 vector) {
  sums[0] += vector.x, sums[1] += vector.y, sums[2] += vector.z, sums[3] += vector.w;
}
__device__ inline void add_vector(float *sums, float value) { sums[0] += value; }

__device__ inline bool gathers_here(int warp) { return warp % gridDim.y == blockIdx.y; }

#if SM90_CODE
// For `Warps` warps with `Count` sums in each thread. It lies in shared memory.
template <int Warps, int Count> struct Gathering {
  static constexpr int width = Count == 1 ? 1 : 4;
  using Vector = std::conditional_t<Count == 1, float, float4>;
  using Slots = Vector[Warps - 1 + MATMUL_LARGEST_CLUSTER][Count / width][WARP];
  Barrier landed[Warps];

  // Every thread calls this. The whole cluster must meet afterwards, and once the slots are free.
  __device__ void initialize() {
    if (own_lane() == 0 && threadIdx.x / WARP < Warps) landed[threadIdx.x / WARP].initialize(1);
  }

  // Returns whether this warp has the total.
  __device__ bool gather(float (&sums)[Count], int warp, Slots &slots) {
    int lane = own_lane(), splits = gridDim.y, split = blockIdx.y, owner = warp % splits;
    auto own = slots + (warp - owner);
    if (split != owner) {
#pragma unroll
      for (int i = 0; i < Count; i += width)
        if constexpr (Count == 1)
          send_to(owner, own[split][0][lane], sums[0], landed[warp]);
        else
          send_to(owner, own[split][i / width][lane],
                  {sums[i], sums[i + 1], sums[i + 2], sums[i + 3]}, landed[warp]);
      return false;
    }
    if (lane == 0) landed[warp].arrive_expecting((splits - 1) * Count * WARP * sizeof(float));
    landed[warp].wait(0);
#pragma unroll 1
    for (int other = 0; other < splits; other++)
      if (other != split)
#pragma unroll
        for (int i = 0; i < Count; i += width) add_vector(sums + i, own[other][i / width][lane]);
    return true;
  }
};
#endif
