// From a warp's tensor-core sums to its 16 rows of c. Lane t holds in total[4j + 2h + i] the entry
// at row t / 4 + 8h and column 8j + 2·(t % 4) + i.
#pragma once

#include "kernels/matmul/packed.cuh"

// Where a warp turns 8 rows of sums round, so as to store them along the rows.
template <int RowBytes> using Tray = uint4[8][RowBytes / 16 + 1];

// Undoes the scaling of the lines, given the exponents from the warp's first row and column on.
template <typename Recipe, int Count>
__device__ void unscale(float (&total)[Count], const int *row_exponents,
                        const int *column_exponents) {
  int lane = threadIdx.x % 32;
  const int *rows = row_exponents + lane / 4, *columns = column_exponents + lane % 4 * 2;
  auto of_row = [&](int i) { return rows[i / 2 % 2 * 8] - Recipe::scaled_exponent; };
  auto of_column = [&](int i) { return columns[i / 4 * 8 + i % 2] - Recipe::scaled_exponent; };
  // Exponents from -63 to 0 can be applied one after the other.
  unsigned all = 0;
#pragma unroll
  for (int i = 0; i < Count; i++) all |= -of_row(i) | -of_column(i);
  if (all < 64) {
#pragma unroll
    for (int i = 0; i < Count; i++)
      total[i] = total[i] * power_of_two(of_row(i)) * power_of_two(of_column(i));
    return;
  }
#pragma unroll
  for (int i = 0; i < Count; i++) {
    int exponent = of_row(i) + of_column(i);
    // In three steps, as the exponent can be three times a float's.
    int last = max(min(exponent, 127), -126), middle = max(min(exponent - last, 127), -126);
    int first = max(exponent - last - middle, -126);
    total[i] = total[i] * power_of_two(first) * power_of_two(middle) * power_of_two(last);
  }
}

template <typename Stored> struct Rows {
  Stored *corner;
  int64_t leading;
  int count, columns; // those that exist

  __device__ bool is_empty() const { return count <= 0 || columns <= 0; }
  // How many elements the row begins past a multiple of 16 bytes.
  __device__ int skip(int row) const {
    return static_cast<uint32_t>(reinterpret_cast<uintptr_t>(corner + row * leading)) % 16 /
           sizeof(Stored);
  }
};

struct Output {
  void *data;
  int64_t leading, batch_stride;
  int m, n;
  float alpha, beta;

  template <typename Stored, int Columns>
  __device__ Rows<Stored> rows(int matrix, int row, int column) const {
    return {static_cast<Stored *>(data) + matrix * batch_stride + row * leading + column, leading,
            m - row, min(n - column, Columns)};
  }
};

inline Output output_of(const MatmulPlan &plan) {
  return {plan.c.data,
          plan.c.leading,
          plan.c.batch_stride,
          static_cast<int>(plan.m),
          static_cast<int>(plan.n),
          static_cast<float>(plan.alpha),
          static_cast<float>(plan.beta)};
}

template <typename Stored, int Count>
__device__ void add_old(float (&total)[Count], const Rows<Stored> &out, float beta) {
  int lane = threadIdx.x % 32;
#pragma unroll
  for (int i = 0; i < Count; i++) {
    int row = lane / 4 + i / 2 % 2 * 8, column = i / 4 * 8 + lane % 4 * 2 + i % 2;
    Stored old =
        row < out.count && column < out.columns ? out.corner[row * out.leading + column] : Stored{};
    total[i] = fmaf(beta, static_cast<float>(old), total[i]);
  }
}

// For whole, aligned rows of float32, where a thread's pairs of sums already fill sectors.
template <int Count>
__device__ void store_pairs(const float (&total)[Count], const Rows<float> &out) {
  int lane = threadIdx.x % 32;
  float *mine = out.corner + lane / 4 * out.leading + lane % 4 * 2;
#pragma unroll
  for (int i = 0; i < Count; i += 2)
    reinterpret_cast<float2 &>(mine[i / 2 % 2 * 8 * out.leading + i / 4 * 8]) = {total[i],
                                                                                 total[i + 1]};
}

// For 16-bit rows that begin and end on multiples of 16 bytes.
template <typename Stored, int Count, typename Tray>
__device__ void store_vectors(const float (&total)[Count], const Rows<Stored> &out, Tray &tray) {
  constexpr int vectors = Count / 4; // in a row
  int lane = threadIdx.x % 32;
#pragma unroll
  for (int half = 0; half < 2; half++) {
#pragma unroll
    for (int i = 0; i < vectors; i++) {
      auto pair = round_pair<Stored>(total[4 * i + 2 * half], total[4 * i + 2 * half + 1]);
      reinterpret_cast<decltype(pair) *>(&tray[lane / 4][i])[lane % 4] = pair;
    }
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 8 * vectors; i += 32) {
      int r = (i + lane) / vectors, row = 8 * half + r, column = (i + lane) % vectors * 8;
      uint4 vector = tray[r][column / 8];
      if (row < out.count && column < out.columns)
        reinterpret_cast<uint4 &>(out.corner[row * out.leading + column]) = vector;
    }
    __syncwarp();
  }
}

// Each row goes into the tray as far out of alignment as it lies in c, so that whatever its
// address, all but its ends can be stored 16 bytes at a time.
template <typename Stored, int Count, typename Tray>
__device__ void store_ragged(const float (&total)[Count], const Rows<Stored> &out, Tray &tray) {
  constexpr int per_vector = 16 / sizeof(Stored);
  int lane = threadIdx.x % 32;
#pragma unroll
  for (int half = 0; half < 2; half++) {
    Stored *mine =
        reinterpret_cast<Stored *>(tray[lane / 4]) + out.skip(8 * half + lane / 4) + lane % 4 * 2;
#pragma unroll
    for (int i = 0; i < Count; i += 4) {
      mine[2 * i] = static_cast<Stored>(total[i + 2 * half]);
      mine[2 * i + 1] = static_cast<Stored>(total[i + 2 * half + 1]);
    }
    __syncwarp();
#pragma unroll
    for (int r = 0; r < 8; r++) {
      int row = 8 * half + r, first = out.skip(row);
      int end = row < out.count ? first + out.columns : 0;
      Stored *aligned = out.corner + row * out.leading - first;
      uint4 vector = tray[r][min(lane, 2 * Count / per_vector)];
      if (lane * per_vector >= first && (lane + 1) * per_vector <= end)
        reinterpret_cast<uint4 *>(aligned)[lane] = vector;
      // Some lanes take the elements before the first whole vector, and some those after the last.
      bool is_head = lane < per_vector;
      int ragged = is_head ? lane : max(end & -per_vector, per_vector) + lane - per_vector;
      if (ragged >= first && ragged < end && (!is_head || first > 0 || end < per_vector))
        aligned[ragged] = reinterpret_cast<const Stored *>(tray[r])[ragged];
    }
    __syncwarp();
  }
}

// Stores alpha·total + beta·c.
template <typename Stored, int Count, typename Tray>
__device__ void store(float (&total)[Count], const Output &c, const Rows<Stored> &out, Tray &tray) {
  if (c.alpha != 1)
#pragma unroll
    for (int i = 0; i < Count; i++) total[i] *= c.alpha;
  if (c.beta != 0) add_old(total, out, c.beta);
  int skips = out.skip(0) | out.skip(1);
  if constexpr (sizeof(Stored) == 4) {
    if (out.count >= 16 && out.columns == 2 * Count && skips % 2 == 0)
      return store_pairs(total, out);
  } else {
    if (skips == 0 && out.columns % 8 == 0) return store_vectors(total, out, tray);
  }
  store_ragged(total, out, tray);
}
