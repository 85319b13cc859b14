// A stage of one operand of `wide`: loading it as it lies, and splitting it into three parts.
#pragma once

#include "kernels/common/cp_async.cuh"
#include "kernels/matmul/sm90_epilogue.cuh"

constexpr int DEPTH = MATMUL_WIDE_DEPTH, PARTS = 3, CELLS = DEPTH / CELL_DEPTH;

// A stage of one operand, as it lies in global memory: in runs along k or across the lines. A run
// is copied by aligned vectors, and so begins as far past a multiple of 16 bytes as it does there.
// The pitches leave room for that, and keep a warp's reads in different banks. TMA swizzles runs
// along k instead.
template <int Lines> struct RawTile {
  static constexpr int pitch_along = DEPTH + 4, pitch_across = Lines + MATMUL_WIDE_MARGIN;
  alignas(1024) float values[std::max(Lines * pitch_along, pitch_across *DEPTH)];
};

#if SM90_CODE
// Entries are multiplied by this, so that no part is subnormal and no product that matters
// underflows. What overflows instead is not finite, and is redone in float64.
constexpr float HEADROOM = 0x1p24F;

// How many floats run number `run` of a matrix begins past a multiple of 16 bytes. Tiles and stages
// begin at multiples of 32, so it is the same in all of them.
__device__ inline int skip_of(const Operand<float> &operand, int matrix, int run) {
  return (static_cast<unsigned>(reinterpret_cast<uintptr_t>(operand.data)) / 4 +
          matrix * static_cast<unsigned>(operand.batch_stride) +
          run * static_cast<unsigned>(operand.leading)) %
         4;
}

// One thread's share of the loading of an operand. Eight threads take 128 bytes of a run.
template <int Lines> struct Loader {
  using Tile = RawTile<Lines>;
  int run = threadIdx.x % WARPGROUP / 8, vector = threadIdx.x % 8;
  const Operand<float> &operand;
  int matrix, line, k;
  int skip, lines;
  const float *source;

  __device__ Loader(const Operand<float> &operand_, int matrix_, int line_, int k_)
      : operand(operand_), matrix(matrix_), line(line_), k(k_), skip(skip_of(operand, matrix, run)),
        lines(min(static_cast<int>(operand.lines) - line, Lines)),
        source(operand.at(matrix, line, k) + run * operand.leading - skip) {}

  __device__ int tma_bytes() const {
    return operand.aligned ? DEPTH * (operand.along_k ? Lines : Tile::pitch_across) * sizeof(float)
                           : 0;
  }

  // One thread calls this, and all call `copy_stage`. Both put zeros past the operand's edges.
  __device__ void tma_stage(Tile &tile, const CUtensorMap &map, Barrier &full) {
    if (!operand.aligned) return;
    int own = operand.batch_stride == 0 ? 0 : matrix;
    operand.along_k ? tma_load<true>(&tile, map, own, line, k, full)
                    : tma_load<false>(&tile, map, own, line, k, full);
    k += DEPTH;
  }

  __device__ void copy_stage(Tile &tile, int depth) {
    if (operand.aligned) return;
    if (operand.along_k)
      load<Lines, DEPTH, Tile::pitch_along>(tile, lines, depth);
    else
      load<DEPTH, Lines, Tile::pitch_across>(tile, depth, lines);
    source += DEPTH * operand.k_stride();
  }

private:
  template <int Runs, int Length, int Pitch>
  __device__ void load(Tile &tile, int runs, int length) const {
    auto copy = [&](int down, int along, bool is_whole) {
      int floats = run + down < runs ? max(0, min(4, skip + length - along)) : 0;
      copy_or_zero<16>(&tile.values[(run + down) * Pitch + along],
                       source + down * operand.leading + along, is_whole ? 16 : 4 * floats);
    };
    auto copy_all = [&](bool is_whole) {
#pragma unroll
      for (int down = 0; down < Runs; down += 16)
#pragma unroll
        for (int along = 0; along < Length; along += 32) copy(down, along + 4 * vector, is_whole);
    };
    if (runs == Runs && length == Length)
      copy_all(true);
    else
      copy_all(false);
    if (skip > 0 && vector < Runs / 16) copy(16 * vector, Length, false);
  }
};

using Parts = uint32_t[PARTS][CELLS];

// Lane 4q + t splits steps t, t + 4, … of line q of eight, into word t of each cell. That puts k in
// another order, but in the same one for a and b.
template <int Lines> struct Splitter {
  using Tile = RawTile<Lines>;
  bool along_k, swizzled;
  int offset;

  __device__ Splitter(const Operand<float> &operand, int matrix, int first_line)
      : along_k(operand.along_k), swizzled(along_k && operand.aligned) {
    int line = first_line + threadIdx.x % WARP / 4, step = threadIdx.x % 4;
    offset = along_k ? line * Tile::pitch_along + step + skip_of(operand, matrix, line)
                     : step * Tile::pitch_across + line + skip_of(operand, matrix, step);
    if (swizzled) offset = line * DEPTH + line % 8 * 4 + step;
    asm volatile("" : "+r"(offset)); // or the compiler works it out again in every stage
  }

  // Reads `Count` groups of eight lines, `Gap` lines apart.
  template <int Gap, int Count>
  __device__ void read(const Tile &tile, float (&values)[Count][2 * CELLS]) const {
    auto read_with = [&](int line_stride, auto place_of) {
#pragma unroll
      for (int i = 0; i < 2 * CELLS; i++)
#pragma unroll
        for (int group = 0; group < Count; group++)
          values[group][i] = (tile.values + place_of(4 * i))[group * Gap * line_stride];
    };
    // The asm keeps the branches apart, and so their offsets constant.
    if (swizzled) {
      read_with(DEPTH, [&](int k) { return offset ^ k; });
      asm volatile("// swizzled");
    } else if (along_k) {
      read_with(Tile::pitch_along, [&](int k) { return offset + k; });
      asm volatile("// along k");
    } else {
      read_with(1, [&](int k) { return offset + k * Tile::pitch_across; });
      asm volatile("// across the lines");
    }
  }
};

__device__ inline void split(const float (&values)[2 * CELLS], Parts &parts) {
#pragma unroll
  for (int cell = 0; cell < CELLS; cell++) {
    float x = __fmul_rn(values[2 * cell], HEADROOM), y = __fmul_rn(values[2 * cell + 1], HEADROOM);
    parts[0][cell] = take_part<nv_bfloat16>(x, y);
    parts[1][cell] = take_part<nv_bfloat16>(x, y);
    parts[2][cell] = __byte_perm(__float_as_uint(x), __float_as_uint(y), 0x7632); // 8 bits are left
  }
}

// Splits a warp's 16 rows, of which `multiply_stage` will use the first `Used` parts.
template <int Used>
__device__ void split_rows(const float (&values)[2][2 * CELLS], Parts (&rows)[2]) {
#pragma unroll
  for (int half = 0; half < 2; half++) {
    split(values[half], rows[half]);
#pragma unroll
    for (int part = 0; part < Used; part++) pin(rows[half][part]);
  }
}

// Splits a warp's 8 columns, from `first` on, into shared memory.
template <int Columns>
__device__ void store_parts(const float (&values)[2 * CELLS],
                            Cell (&columns)[PARTS][CELLS][Columns], int first) {
  Parts parts;
  split(values, parts);
#pragma unroll
  for (int part = 0; part < PARTS; part++)
    store_matrices(columns[part][own_lane() / 8][first + own_lane() % 8], parts[part]);
}

template <int Count> __device__ void add_unscaled(float *total, const float (&sums)[Count]) {
#pragma unroll
  for (int i = 0; i < Count; i++) total[i] = fmaf(sums[i], 1 / (HEADROOM * HEADROOM), total[i]);
}

// Tensor cores truncate as they add, so the least products go first, and they sum one stage only.
// The three products below those lie below float32's precision.
template <int AParts, int BParts, int Cells = CELLS, int Columns>
__device__ void multiply_stage(float (&sums)[Columns / 2], Parts (&rows)[2],
                               const Cell (&columns)[PARTS][CELLS][Columns]) {
  uint64_t b = describe_cells(cell_number(columns), Columns);
  bool adds = false;
  wgmma_fence();
#pragma unroll
  for (int order = PARTS - 1; order >= 0; order--)
#pragma unroll
    for (int part = 0; part <= order; part++)
#pragma unroll
      for (int cell = 0; cell < Cells && part < AParts && order - part < BParts;
           cell += 2, adds = true)
        wgmma_bf16(sums, &rows[0][part][cell], &rows[1][part][cell],
                   b + ((order - part) * CELLS + cell) * Columns, adds);
  wgmma_commit();
}
#endif
