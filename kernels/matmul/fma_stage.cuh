// One operand's part of a stage in shared memory: `Lines` lines, each `Shape::depth` long.
#pragma once

#include "kernels/common/cp_async.cuh"
#include "kernels/matmul/operand.cuh"

// To be copied by vectors, a tile lies as it does in global memory.
template <typename Shape, int Lines, bool AlongK> struct OperandTile {
  using Stored = typename Shape::Stored;
  using Value = Compute<Stored>;
  template <int Count> struct alignas(Count * sizeof(Value)) Vector { Value values[Count]; };
  static constexpr int height = AlongK ? Lines : Shape::depth;
  static constexpr int width = AlongK ? Shape::depth : Lines;

  // The gaps keep a warp's reads in different banks.
  __host__ __device__ static constexpr int place(int row, int column) {
    return row * width + column + (AlongK ? 16 * row : row / 4 * 8);
  }
  alignas(32) Value cells[place(height, 0)];

  __device__ void fill(const Operand<Stored> &operand, const Stored *corner, int lines, int depth) {
    if constexpr (Shape::copies_vectors) {
      int runs = AlongK ? lines : depth, length = AlongK ? depth : lines;
      if (operand.aligned)
        fill_by<4>(corner, operand.leading, runs, length);
      else
        fill_by<1>(corner, operand.leading, runs, length);
    } else {
#pragma unroll 4
      for (int i = threadIdx.x; i < Lines * width; i += Shape::threads) {
        int line = operand.along_k ? i / width : i % Lines;
        int k = operand.along_k ? i % width : i / Lines;
        int64_t offset = operand.along_k ? line * operand.leading + k : k * operand.leading + line;
        cells[place(line, k)] = line < lines && k < depth ? static_cast<Value>(corner[offset]) : 0;
      }
    }
  }

  template <int Count>
  __device__ void fill_by(const float *corner, int64_t leading, int runs, int length) {
    constexpr int across = width / Count, down = Shape::threads / across;
    int row = threadIdx.x / across, column = threadIdx.x % across * Count;
    int present = 4 * max(0, min(Count, length - column));
    const float *source = corner + row * leading + column;
#pragma unroll
    for (int i = 0; i < height; i += down, source += down * leading)
      if (height % down == 0 || row + i < height)
        copy_or_zero<4 * Count>(&cells[place(row + i, column)], source,
                                row + i < runs ? present : 0);
  }

  // A warp shares out 8·Count lines among its 8 quads of lanes. This is a quad's `i`th.
  template <int Count> __device__ static int line_of(int quad, int i) {
    constexpr int together = AlongK ? 1 : Count < 4 ? Count : 4;
    return (i / together * 8 + quad) * together + i % together;
  }

  // Four steps from `k` on, of each of this quad's lines from `first` on.
  template <int Count> __device__ void read(int first, int k, Value (&values)[Count][4]) const {
    constexpr int length = AlongK || Count > 4 ? 4 : Count;
    int quad = threadIdx.x % 32 / 4;
#pragma unroll
    for (int i = 0; i < 4 * Count / length; i++) {
      int own = AlongK ? i : i / 4 * length, line = first + line_of<Count>(quad, own);
      auto vector = reinterpret_cast<const Vector<length> &>(
          cells[AlongK ? place(line, k) : place(k, line) + i % 4 * width]);
#pragma unroll
      for (int j = 0; j < length; j++)
        (AlongK ? values[i][j] : values[own + j][i % 4]) = vector.values[j];
    }
  }
};
