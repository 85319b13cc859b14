// What the radix kernels share: a block has a thread for each value of a key's digit.
#pragma once

#include "kernels/common/warp.cuh"

constexpr int DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS;

// The sum of the counts of the threads before this one. The block synchronises between two calls.
__device__ inline int count_before(int count) {
  __shared__ int of_warp[DIGITS / WARP];
  int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP, sum = count;
  for (int distance = 1; distance < WARP; distance *= 2)
    if (int earlier = __shfl_up_sync(ALL_LANES, sum, distance); lane >= distance) sum += earlier;
  if (lane == WARP - 1) of_warp[warp] = sum;
  __syncthreads();
  for (int other = 0; other < warp; other++) sum += of_warp[other];
  return sum - count;
}
