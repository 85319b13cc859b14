// Redoing single entries of a float32 product in float64, straight from the operands.
#pragma once

#include "kernels/matmul/dmma.cuh"
#include "kernels/matmul/guard.cuh"
#include "kernels/matmul/sm90_step.cuh"

struct FloatProduct {
  Operand<float> a, b;
  SteppedEpilogue epilogue;
  int k;

  static FloatProduct of(const MatmulPlan &plan) {
    return {rows_of_a<float>(plan), columns_of_b<float>(plan), SteppedEpilogue::of(plan),
            static_cast<int>(plan.k)};
  }

  __device__ void store(int matrix, int row, int column, double sum) const {
    if (row < epilogue.m && column < epilogue.n)
      epilogue.store_entry(matrix, row, column, static_cast<float>(sum));
  }
};

// Steps of k, in one matrix of each operand.
struct Stretch {
  int matrix, start, length;
};

#if SM90_CODE
// A line past the operand's end is read as its last.
__device__ inline const float *line_at(const Operand<float> &operand, int matrix, int line, int k) {
  return operand.at(matrix, min(line, static_cast<int>(operand.lines) - 1), k);
}

// A warp redoes the accumulators whose bits are set, 16×8 at a time.
__device__ inline void redo_accumulators(const FloatProduct &p, Stretch stretch, Corner at,
                                         uint64_t wanted) {
  int quad = threadIdx.x % WARP / 4, step = threadIdx.x % 4;
#pragma unroll 1
  for (int column = at.column; __any_sync(ALL_LANES, wanted != 0); column += 8, wanted >>= 4) {
    if (!__any_sync(ALL_LANES, wanted & 15)) continue;
    const float *upper = line_at(p.a, stretch.matrix, at.row + quad, stretch.start);
    const float *lower = line_at(p.a, stretch.matrix, at.row + quad + 8, stretch.start);
    const float *right = line_at(p.b, stretch.matrix, column + quad, stretch.start);
    double sums[4] = {};
#pragma unroll 1
    for (int64_t first = 0; first < stretch.length; first += 32) {
      float values[8][3];
#pragma unroll
      for (int i = 0; i < 8; i++) {
        int64_t k = first + 4 * i + step;
        values[i][0] = k < stretch.length ? upper[k * p.a.k_stride()] : 0;
        values[i][1] = k < stretch.length ? lower[k * p.a.k_stride()] : 0;
        values[i][2] = k < stretch.length ? right[k * p.b.k_stride()] : 0;
      }
#pragma unroll
      for (const auto &value : values) multiply_add(sums, value[0], value[1], value[2]);
      // A NaN is final, and a run that has diverged has little else.
      bool is_final = true;
#pragma unroll
      for (int i = 0; i < 4; i++) is_final &= !(wanted >> i & 1) || isnan(sums[i]);
      if (__all_sync(ALL_LANES, is_final)) break;
    }
#pragma unroll 1
    for (int i = 0; i < 4; i++, sums[0] = sums[1], sums[1] = sums[2], sums[2] = sums[3])
      if (wanted >> i & 1)
        p.store(at.matrix, at.row + accumulator_row(i), column + accumulator_column(i), sums[0]);
  }
}

// Stores a warp's accumulators, but for the `proved`. It redoes those that are not finite.
template <int Count>
__device__ void store_or_redo(float (&total)[Count], const FloatProduct &p, Stretch stretch,
                              Corner at, FloatStaging &staging, uint64_t proved) {
  // A quick test, which very large sums fail too.
  float probes[2] = {};
#pragma unroll
  for (int i = 0; i < Count; i += 2)
    probes[i / 2 % 2] = fmaf(total[i], total[i + 1], probes[i / 2 % 2]);
  uint64_t not_finite = 0;
  if (SELDOM(!isfinite(probes[0] + probes[1])))
#pragma unroll
    for (int i = 0; i < Count; i++) not_finite |= uint64_t{!isfinite(total[i])} << i;
  p.epilogue.store_tile(total, at, staging, proved | not_finite);
  if (SELDOM(__any_sync(ALL_LANES, not_finite != 0)))
    redo_accumulators(p, stretch, at, not_finite & ~proved);
}

// The grid redoes listed entries, each by a warp or, where there are few or k is long, by a block.
// The sum's order follows from the count alone, so the list's order does not matter.
template <int Threads>
__device__ void redo_entries(const FloatProduct &p, const Doubts::Position *list, int count,
                             double *warp_sums) {
  constexpr int warps = Threads / WARP;
  bool by_block = int64_t{count} * 256 <= int64_t{p.k} * gridDim.x;
  int warp = threadIdx.x / WARP, members = by_block ? Threads : WARP;
  int groups = Threads / members;
  for (int number = blockIdx.x + threadIdx.x / members * gridDim.x; number < count;
       number += groups * gridDim.x) {
    Doubts::Position entry = list[number];
    const float *row = line_at(p.a, entry.matrix, entry.row, 0),
                *column = line_at(p.b, entry.matrix, entry.column, 0);
    double sum = 0;
#pragma unroll 1
    for (int64_t first = threadIdx.x % members; first < p.k; first += 8 * members) {
      float values[8][2];
#pragma unroll
      for (int i = 0; i < 8; i++) {
        int64_t k = first + i * members;
        values[i][0] = k < p.k ? row[k * p.a.k_stride()] : 0;
        values[i][1] = k < p.k ? column[k * p.b.k_stride()] : 0;
      }
#pragma unroll
      for (const auto &value : values) sum = fma(double{value[0]}, double{value[1]}, sum);
    }
    for (int distance = WARP / 2; distance > 0; distance /= 2)
      sum += __shfl_xor_sync(ALL_LANES, sum, distance);
    if (by_block) {
      if (threadIdx.x % WARP == 0) warp_sums[warp] = sum;
      __syncthreads();
      if (threadIdx.x == 0)
        for (int other = 1; other < warps; other++) sum += warp_sums[other];
      __syncthreads();
    }
    if (threadIdx.x % members == 0) p.store(entry.matrix, entry.row, entry.column, sum);
  }
}
#endif
