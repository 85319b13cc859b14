// The float64 tensor cores' instruction, and its stand-in for GPUs without them.
#pragma once

#include "kernels/common/warp.cuh"

// Adds a warp's product of 16×4 by 4×8. Lane 4q + t gives step t of rows q and q + 8, and of column
// q. It gets columns 2t and 2t + 1 of the upper row, and then of the lower.
__device__ inline void multiply_add(double (&sums)[4], double upper, double lower, double column) {
#if __CUDA_ARCH__ >= 900
  asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {%4,%5}, {%6}, "
      "{%0,%1,%2,%3};"
      : "+d"(sums[0]), "+d"(sums[1]), "+d"(sums[2]), "+d"(sums[3])
      : "d"(upper), "d"(lower), "d"(column));
#elif __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%4}, {%6}, {%0,%1};\n"
      "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%2,%3}, {%5}, {%6}, {%2,%3};"
      : "+&d"(sums[0]), "+&d"(sums[1]), "+d"(sums[2]), "+d"(sums[3])
      : "d"(upper), "d"(lower), "d"(column));
#else
#pragma unroll 1
  for (int step = 0; step < 4; step++)
#pragma unroll
    for (int i = 0; i < 4; i++)
      sums[i] =
          fma(__shfl_sync(ALL_LANES, i < 2 ? upper : lower, step, 4),
              __shfl_sync(ALL_LANES, column, threadIdx.x % 4 * 8 + i % 2 * 4 + step), sums[i]);
#endif
}
