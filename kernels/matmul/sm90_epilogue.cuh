// The epilogue of a warp's 16 rows of wgmma accumulators, through a staging tile in shared memory.
// Lane t holds in total[4j + 2h + i] the entry at row t / 4 + 8h and column 8j + 2·(t % 4) + i.
#pragma once

#include "kernels/matmul/epilogue.cuh"
#include "kernels/matmul/operand.cuh"
#include "kernels/matmul/sm90_scheduler.cuh"

__device__ inline int accumulator_row(int i) { return threadIdx.x % WARP / 4 + i / 2 % 2 * 8; }
__device__ inline int accumulator_column(int i) { return i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2; }

// Where a warp's accumulators begin.
struct Corner {
  int matrix, row, column;
  __device__ Corner(int matrix_, int row_, int column_)
      : matrix(matrix_), row(row_), column(column_) {}
};

template <int Columns> __device__ Corner corner_of(const Work &work, int warp) {
  return {work.matrix, work.row * MATMUL_TILE + 16 * warp, work.column * Columns};
}

// Where a warp turns 8 rows of accumulators round, so as to store along them: whole 16-bit rows, or
// 32 floats of each. The margins keep the rows in different banks.
template <int Columns> using NarrowStaging = uint4[8][Columns / 8 + 1];
struct alignas(16) FloatStaging {
  float rows[8][WARP + 8];
};

// Both numbers rounded to the 16-bit type, in one word.
template <typename Narrow> __device__ auto round_pair(float x, float y) {
  if constexpr (std::is_same_v<Narrow, half>)
    return __floats2half2_rn(x, y);
  else
    return __floats2bfloat162_rn(x, y);
}

// Rounds two numbers to 16 bits, and leaves in them what remains.
template <typename Part> __device__ uint32_t take_part(float &x, float &y) {
  auto part = round_pair<Part>(x, y);
  uint32_t word = reinterpret_cast<uint32_t &>(part);
  if constexpr (std::is_same_v<Part, half>)
    x -= __low2float(part), y -= __high2float(part);
  else
    x -= __uint_as_float(word << 16), y -= __uint_as_float(word & 0xffff0000);
  return word;
}

template <typename Result> struct Rows {
  Result *corner;
  int64_t leading;
  int count, columns; // those that exist

  // How many elements the row begins past a multiple of 16 bytes.
  __device__ int skip(int row) const {
    return static_cast<uint32_t>(reinterpret_cast<uintptr_t>(corner + row * leading)) % 16 /
           sizeof(Result);
  }
  __device__ bool are_vectors() const {
    return (skip(0) | skip(1) | columns % (16 / sizeof(Result))) == 0;
  }
};

// Memory takes runs of 64 bytes a tenth faster than lone sectors. Aligned rows get those from lanes
// that swap pairs, and others get runs of 128 through the staging tile.
template <int Count>
__device__ void store_floats(const float (&total)[Count], const Rows<float> &out,
                             FloatStaging &staging) {
  int lane = threadIdx.x % WARP;
  if ((reinterpret_cast<uintptr_t>(out.corner) / sizeof(float) | out.leading | out.columns) % 4 ==
      0) {
    bool is_odd = lane % 2;
    int column = lane % 2 * 8 + lane % 4 / 2 * 4;
    float *upper = opaque(out.corner + accumulator_row(0) * out.leading + column),
          *lower = opaque(upper + 8 * out.leading);
#pragma unroll
    for (int i = 0; i < Count; i += 8)
#pragma unroll
      for (int half = 0; half < 2; half++) {
        const float *left = total + i + 2 * half, *right = left + 4;
        float x = __shfl_xor_sync(ALL_LANES, is_odd ? left[0] : right[0], 1),
              y = __shfl_xor_sync(ALL_LANES, is_odd ? left[1] : right[1], 1);
        float4 vector = {is_odd ? x : left[0], is_odd ? y : left[1], is_odd ? right[0] : x,
                         is_odd ? right[1] : y};
        if (accumulator_row(2 * half) < out.count && column + 2 * i < out.columns)
          __stwb(reinterpret_cast<float4 *>((half ? lower : upper) + 2 * i), vector);
      }
    return;
  }
  float *own = out.corner + lane;
#pragma unroll
  for (int half = 0; half < 2; half++) {
    float *rows[8];
#pragma unroll
    for (float *&row : rows) row = opaque(own), own += out.leading;
#pragma unroll
    for (int column = 0; column < 2 * Count; column += WARP) {
#pragma unroll
      for (int j = 0, i = column / 2 + 2 * half; j < 4; j++, i += 4)
        reinterpret_cast<float2 *>(staging.rows[lane / 4])[4 * j + lane % 4] = {total[i],
                                                                                total[i + 1]};
      __syncwarp();
      float values[8];
#pragma unroll
      for (int i = 0; i < 8; i++) values[i] = staging.rows[i][lane];
      __syncwarp();
#pragma unroll
      for (int i = 0; i < 8; i++)
        if (8 * half + i < out.count && column + lane < out.columns) rows[i][column] = values[i];
    }
  }
}

// For 16-bit rows that begin and end on multiples of 16 bytes.
template <typename Result, int Count, typename Tile>
__device__ void store_vectors(const float (&total)[Count], const Rows<Result> &out, Tile &staging) {
  constexpr int vectors = Count / 4; // in a row
  int lane = threadIdx.x % 32;
#pragma unroll
  for (int half = 0; half < 2; half++) {
#pragma unroll
    for (int i = 0; i < vectors; i++) {
      auto pair = round_pair<Result>(total[4 * i + 2 * half], total[4 * i + 2 * half + 1]);
      reinterpret_cast<decltype(pair) *>(&staging[lane / 4][i])[lane % 4] = pair;
    }
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 8 * vectors; i += 32) {
      int r = (i + lane) / vectors, row = 8 * half + r, column = (i + lane) % vectors * 8;
      uint4 vector = staging[r][column / 8];
      if (row < out.count && column < out.columns)
        reinterpret_cast<uint4 &>(out.corner[row * out.leading + column]) = vector;
    }
    __syncwarp();
  }
}

// Each row goes into the staging tile as far out of alignment as it lies in c, so that whatever its
// address, all but its ends can be stored 16 bytes at a time.
template <typename Result, int Count, typename Tile>
__device__ void store_ragged(const float (&total)[Count], const Rows<Result> &out, Tile &staging) {
  constexpr int per_vector = 16 / sizeof(Result);
  int lane = threadIdx.x % 32;
#pragma unroll
  for (int half = 0; half < 2; half++) {
    Result *mine = reinterpret_cast<Result *>(staging[lane / 4]) + out.skip(8 * half + lane / 4) +
                   lane % 4 * 2;
#pragma unroll
    for (int i = 0; i < Count; i += 4) {
      mine[2 * i] = static_cast<Result>(total[i + 2 * half]);
      mine[2 * i + 1] = static_cast<Result>(total[i + 2 * half + 1]);
    }
    __syncwarp();
#pragma unroll
    for (int r = 0; r < 8; r++) {
      int row = 8 * half + r, first = out.skip(row);
      int end = row < out.count ? first + out.columns : 0;
      Result *aligned = out.corner + row * out.leading - first;
      uint4 vector = staging[r][min(lane, 2 * Count / per_vector)];
      if (lane * per_vector >= first && (lane + 1) * per_vector <= end)
        reinterpret_cast<uint4 *>(aligned)[lane] = vector;
      // Some lanes take the elements before the first whole vector, and some those after the last.
      bool is_head = lane < per_vector;
      int ragged = is_head ? lane : max(end & -per_vector, per_vector) + lane - per_vector;
      if (ragged >= first && ragged < end && (!is_head || first > 0 || end < per_vector))
        aligned[ragged] = reinterpret_cast<const Result *>(staging[r])[ragged];
    }
    __syncwarp();
  }
}

// A thread's entries of a float32 matrix whose rows are whole, aligned pairs.
struct Pairs {
  int matrix, row, column, rows_left, columns_left;

  __device__ Pairs(Corner at, int m, int n)
      : matrix(at.matrix), row(at.row + accumulator_row(0)),
        column(at.column + accumulator_column(0)), rows_left(m - row), columns_left(n - column) {}

  __device__ void move_right(int columns) { column += columns, columns_left -= columns; }

  template <int Count, typename Element>
  __device__ void load(float (&values)[Count], const Strided<Element> &from) const {
    for_each<Count>(from, [&](int i, const float *pair, bool exists) {
      float2 loaded = exists ? *reinterpret_cast<const float2 *>(pair) : float2{};
      values[i] = loaded.x, values[i + 1] = loaded.y;
    });
  }

  template <int Count>
  __device__ void store(const float (&values)[Count], const Strided<float> &to,
                        uint32_t skipped) const {
    if (!__any_sync(ALL_LANES, skipped << (32 - Count) != 0))
      return for_each<Count>(to, [&](int i, float *pair, bool exists) {
        if (exists) *reinterpret_cast<float2 *>(pair) = {values[i], values[i + 1]};
      });
    for_each<Count>(to, [&](int i, float *pair, bool exists) {
      if (exists && !(skipped >> i & 1)) pair[0] = values[i];
      if (exists && !(skipped >> i & 2)) pair[1] = values[i + 1];
    });
  }

private:
  template <int Count, typename Element, typename Use>
  __device__ void for_each(const Strided<Element> &strides, Use use) const {
    Element *upper = opaque(&strides(matrix, row, 0) + column),
            *lower = opaque(upper + 8 * strides.row_stride);
#pragma unroll
    for (int i = 0; i < Count; i += 2)
      use(i, (i % 4 ? lower : upper) + i / 4 * 8,
          i % 4 * 4 < rows_left && i / 4 * 8 < columns_left);
  }
};

template <typename Result> struct TileEpilogue : Epilogue<Result> {
  int m, n;
  bool adds_pairs; // the addend is float32, in whole and aligned pairs

  static TileEpilogue of(const MatmulPlan &plan) {
    Matrix addend = plan.bias ? Matrix{plan.bias} : plan.c;
    return {Epilogue<Result>::of(plan), static_cast<int>(plan.m), static_cast<int>(plan.n),
            sizeof(Result) == 4 && plan.n % 2 == 0 &&
                matrix_alignment(&addend, DTYPE_FLOAT32) >= 8};
  }
  TileEpilogue transposed() const { return {Epilogue<Result>::transposed(), n, m, false}; }

  // Applies alpha and beta.
  template <int Count> __device__ void combine_tile(float (&total)[Count], Corner at) const {
    if (!SELDOM(!this->is_identity())) return;
    if (this->beta == 0) {
#pragma unroll
      for (float &sum : total) sum = this->combine(sum, 0);
      return;
    }
    if constexpr (sizeof(Result) == 4 && Count <= 64) {
      if (adds_pairs) {
        constexpr int piece = Count == 64 ? 32 : Count;
        Pairs pairs(at, m, n);
#pragma unroll
        for (int first = 0; first < Count; first += piece, pairs.move_right(2 * piece)) {
          float added[piece];
          pairs.load(added, this->addend);
#pragma unroll
          for (int i = 0; i < piece; i++)
            total[first + i] = this->combine(total[first + i], added[i]);
        }
        return;
      }
    }
    for_each_entry<Count>(at, this->addend, [&](int i, const Result *added, bool exists) {
      total[i] = this->combine(total[i], static_cast<float>(exists ? *added : Result{}));
    });
  }

  template <int Count, typename Tile>
  __device__ void store_tile(float (&total)[Count], Corner at, Tile &staging) const {
    if (at.row >= m || at.column >= n) return;
    combine_tile(total, at);
    store_combined(total, at, staging, 0);
  }

  // Stores all but the entries whose bits are set in `skipped`.
  template <int Count, typename Tile>
  __device__ void store_combined(const float (&total)[Count], Corner at, Tile &staging,
                                 uint64_t skipped) const {
    const Strided<Result> &c = this->c;
    Rows<Result> out = {&c(at.matrix, at.row, at.column), c.row_stride, m - at.row,
                        min(n - at.column, 2 * Count)};
    if constexpr (sizeof(Result) == 2) {
      out.are_vectors() ? store_vectors(total, out, staging) : store_ragged(total, out, staging);
    } else if (SELDOM(c.column_stride != 1 || __any_sync(ALL_LANES, skipped != 0))) {
      for_each_entry<Count>(at, c, [&](int i, Result *entry, bool exists) {
        if (exists && !(i < 64 && skipped >> i % 64 & 1)) *entry = total[i];
      });
    } else {
      store_floats(total, out, staging);
    }
  }

private:
  template <int Count, typename Element, typename Use>
  __device__ void for_each_entry(Corner at, const Strided<Element> &strides, Use use) const {
    int row = at.row + accumulator_row(0), column = at.column + accumulator_column(0);
    Element *own = &strides(at.matrix, row, column);
    int64_t down = 8 * strides.row_stride, across = strides.column_stride;
    int rows_left = m - row, columns_left = n - column;
#pragma unroll
    for (int i = 0; i < Count; i += 4, own += 8 * across) {
      Element *entries[] = {opaque(own), opaque(own + across), opaque(own + down),
                            opaque(own + down + across)};
#pragma unroll
      for (int j = 0; j < 4; j++)
        use(i + j, entries[j], j / 2 * 8 < rows_left && 2 * i + j % 2 < columns_left);
    }
  }
};
