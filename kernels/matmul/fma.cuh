// The product by float64 multiply-adds, in register tiles. They make the products of narrower
// dtypes exactly, and a sum, or a split of one, is rounded to float32 only at its end.
//
// A block owns one tile of c, and streams k through a pipeline of shared-memory stages. Its warps
// form slices, each of which covers the whole tile for its own share of every stage; so a small
// tile still keeps a multiprocessor busy.
#pragma once

#include <algorithm>

#include "kernels/matmul/dmma.cuh"
#include "kernels/matmul/epilogue.cuh"
#include "kernels/matmul/fma_stage.cuh"

// The sizes of a block's tile, of a stage along k, and of a warp's tile. A kernel's shape derives
// from this, and may restate `Result` and the last three.
template <typename Stored_, int Rows, int Columns, int Depth, int WarpRows, int WarpColumns>
struct FmaShape {
  using Stored = Stored_;
  using Result = Stored;
  static constexpr int rows = Rows, columns = Columns, depth = Depth, threads = 256;
  static constexpr int warp_rows = WarpRows, warp_columns = WarpColumns;
  static constexpr int warps_down = rows / warp_rows, warps_across = columns / warp_columns;
  static constexpr int slices = threads / 32 / (warps_down * warps_across);
  static_assert(depth % (16 * slices) == 0);

  static constexpr int stages = 3, blocks_per_sm = 1;
  static constexpr bool copies_vectors = true; // float32 only; one kernel for each transposition
};

template <typename Shape> struct FmaProduct {
  Operand<typename Shape::Stored> a, b;
  Epilogue<typename Shape::Result> epilogue;
  Strided<Compute<typename Shape::Stored>> partials; // in its place, with split-k
  int64_t results, k, split_length;
  unsigned splits;
};

template <typename Shape, bool AAlongK, bool BAlongK> struct FmaStage {
  OperandTile<Shape, Shape::rows, AAlongK> a;
  OperandTile<Shape, Shape::columns, BAlongK> b;
};

template <typename Shape> using SliceSums = double[Shape::slices][Shape::rows][Shape::columns + 1];

// A warp's part of the tile, for its slice of k.
template <typename Shape> struct WarpTile {
  static constexpr int height = Shape::warp_rows / 8, width = Shape::warp_columns / 8;
  int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  int column = warp % Shape::warps_across * Shape::warp_columns;
  int row = warp / Shape::warps_across % Shape::warps_down * Shape::warp_rows;
  int slice = warp / (Shape::warps_across * Shape::warps_down);
  double sums[height / 2][width][4] = {};

  template <typename Stage> __device__ void add(const Stage &stage) {
#pragma unroll
    for (int k = 0; k < Shape::depth; k += 16 * Shape::slices) {
      Compute<typename Shape::Stored> left[height][4], right[width][4];
      stage.a.read(row, k + 16 * slice + lane % 4 * 4, left);
      stage.b.read(column, k + 16 * slice + lane % 4 * 4, right);
#pragma unroll
      for (int step = 0; step < 4; step++)
#pragma unroll
        for (int i = 0; i < height; i += 2)
#pragma unroll
          for (int j = 0; j < width; j++)
            multiply_add(sums[i / 2][j], left[i][step], left[i + 1][step], right[j][step]);
    }
  }

  template <typename Stage> __device__ void hand_in(SliceSums<Shape> &slices) const {
#pragma unroll
    for (int i = 0; i < height; i++)
#pragma unroll
      for (int j = 0; j < 2 * width; j++) {
        int down = decltype(Stage::a)::template line_of<height>(lane / 4, i);
        int across = decltype(Stage::b)::template line_of<width>(lane % 4 * 2 + j % 2, j / 2);
        slices[slice][row + down][column + across] = sums[i / 2][j / 2][i % 2 * 2 + j % 2];
      }
  }
};

template <typename Shape, typename Stage>
__device__ void fma_tile(const FmaProduct<Shape> &p, int64_t result, int64_t row, int64_t column) {
  extern __shared__ __align__(32) unsigned char fma_memory[];
  Stage *stages = reinterpret_cast<Stage *>(fma_memory);

  int64_t matrix = p.splits == 1 ? result : static_cast<unsigned>(result) / p.splits;
  int64_t start = (result - matrix * p.splits) * p.split_length;
  int rows = min(p.a.lines - row, int64_t{Shape::rows});
  int columns = min(p.b.lines - column, int64_t{Shape::columns});
  const auto *a = p.a.at(matrix, row, start), *b = p.b.at(matrix, column, start);

  WarpTile<Shape> own;
  int64_t unread = min(p.k - start, p.split_length), steps = ceil_div(unread, Shape::depth);
  int filling = 0;
  // The first steps only start copies; from then on `filling` is the stage just finished with.
#pragma unroll 1
  for (int64_t step = 1 - Shape::stages; step < steps; step++) {
    if (step >= 0) {
      await_copies<Shape::stages - 2>();
      __syncthreads();
    }
    if (unread > 0) {
      int depth = min(unread, int64_t{Shape::depth});
      stages[filling].a.fill(p.a, a, rows, depth);
      stages[filling].b.fill(p.b, b, columns, depth);
      a += Shape::depth * p.a.k_stride();
      b += Shape::depth * p.b.k_stride();
      unread -= depth;
    }
    commit_copies();
    filling = filling + 1 == Shape::stages ? 0 : filling + 1;
    if (step >= 0) own.add(stages[filling]);
  }

  __syncthreads();
  auto &slices = *reinterpret_cast<SliceSums<Shape> *>(fma_memory);
  own.template hand_in<Stage>(slices);
  __syncthreads();

#pragma unroll 4
  for (int cell = threadIdx.x; cell < Shape::rows * Shape::columns; cell += Shape::threads) {
    int i = cell / Shape::columns, j = cell % Shape::columns;
    double sum = slices[0][i][j];
#pragma unroll
    for (int slice = 1; slice < Shape::slices; slice++) sum += slices[slice][i][j];
    if (i >= rows || j >= columns) continue;
    if (p.splits > 1)
      p.partials(result, row + i, column + j) = sum;
    else
      p.epilogue.store(result, row + i, column + j, sum);
  }
  __syncthreads();
}

template <typename Shape, typename Stage>
__global__ void __launch_bounds__(Shape::threads, Shape::blocks_per_sm)
    fma_product(const __grid_constant__ FmaProduct<Shape> p) {
  grid_dependency_wait();
  for (int64_t result = blockIdx.z; result < p.results; result += gridDim.z)
    for (int64_t y = blockIdx.y; y * Shape::rows < p.a.lines; y += gridDim.y)
      for (int64_t x = blockIdx.x; x * Shape::columns < p.b.lines; x += gridDim.x)
        fma_tile<Shape, Stage>(p, result, y * Shape::rows, x * Shape::columns);
}

template <typename Shape, bool AAlongK, bool BAlongK>
cudaError_t launch_fma_layout(const FmaProduct<Shape> &p, const MatmulQueue &queue) {
  using Stage = FmaStage<Shape, AAlongK, BAlongK>;
  constexpr auto kernel = fma_product<Shape, Stage>;
  auto bytes_for = [](int64_t stages) {
    return std::max(stages * sizeof(Stage), sizeof(SliceSums<Shape>));
  };
  size_t bytes =
      bytes_for(std::min<int64_t>(Shape::stages, ceil_div(p.split_length, Shape::depth)));
  if (bytes > 48 << 10)
    TRY_CUDA(allow_shared_bytes<kernel>(queue.ordinal, bytes_for(Shape::stages)));
  auto side = [](int64_t count) { return static_cast<unsigned>(std::min<int64_t>(count, 65535)); };
  dim3 blocks(side(ceil_div(p.b.lines, Shape::columns)), side(ceil_div(p.a.lines, Shape::rows)),
              side(p.results));
  return launch_dependent(kernel, {blocks, Shape::threads, bytes}, queue.stream, p);
}

template <typename Shape> cudaError_t launch_fma(const MatmulPlan &plan, const MatmulQueue &queue) {
  using Stored = typename Shape::Stored;
  unsigned splits = ceil_div(plan.k, queue.tiling.split_length);
  FmaProduct<Shape> p = {rows_of_a<Stored>(plan),
                         columns_of_b<Stored>(plan),
                         Epilogue<typename Shape::Result>::of(plan),
                         Epilogue<Compute<Stored>>::of(plan).c,
                         plan.batch * splits,
                         plan.k,
                         queue.tiling.split_length,
                         splits};
  // A tile is wider than it is tall, so a thin result is computed as its transpose.
  if (queue.tiling.transposed) {
    std::swap(p.a, p.b);
    p.epilogue = p.epilogue.transposed();
    p.partials = p.partials.transposed();
  }
  if constexpr (Shape::copies_vectors) {
    if (!p.a.along_k && !p.b.along_k) return launch_fma_layout<Shape, false, false>(p, queue);
    if (!p.a.along_k) return launch_fma_layout<Shape, false, true>(p, queue);
    if (!p.b.along_k) return launch_fma_layout<Shape, true, false>(p, queue);
  }
  return launch_fma_layout<Shape, true, true>(p, queue);
}
