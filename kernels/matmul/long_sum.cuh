// Keeps the error of a float32 sum from growing with k.
#pragma once

#include "kernels/matmul/hints.cuh"

// A running total takes at most `Period` additions. It is then carried into a second accumulator,
// with compensation. That one is touched seldom, and so lies in local memory.
template <int Count, int Period> struct LongSum {
  float *carried;
  int additions = 0;

  // The asm hides the array from the compiler, which would give it registers.
  __device__ explicit LongSum(float (&room)[Count]) : carried(room) {
    asm volatile("" : "+l"(carried));
  }

  __device__ void before_addition(float (&total)[Count]) {
    if (SELDOM(additions % Period == 0 && additions > 0)) {
      float4 *vectors = reinterpret_cast<float4 *>(carried);
#pragma unroll
      for (int i = 0; i < Count; i += 4) {
        float4 old = additions == Period ? float4{} : vectors[i / 4];
        vectors[i / 4] = {carry(old.x, total[i]), carry(old.y, total[i + 1]),
                          carry(old.z, total[i + 2]), carry(old.w, total[i + 3])};
      }
    }
    additions++;
  }

  __device__ void finish(float (&total)[Count]) const {
    if (!SELDOM(additions > Period)) return;
#pragma unroll
    for (int i = 0; i < Count; i += 4) {
      float4 old = reinterpret_cast<const float4 *>(carried)[i / 4];
      total[i] += old.x, total[i + 1] += old.y, total[i + 2] += old.z, total[i + 3] += old.w;
    }
  }

private:
  // Leaves in `total` what rounding kept out of the sum.
  __device__ static float carry(float old, float &total) {
    float sum = old + total;
    total -= sum - old;
    return sum;
  }
};
