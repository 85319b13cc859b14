// The product by float64 multiply-adds, in register tiles. They make the products of narrower
// dtypes exactly, and a sum, or a section of one, is rounded to float32 only at its end.
//
// A block owns one tile of c, and streams k through a ring of shared-memory stages. Its warps form
// slices, each of which covers the whole tile for its own share of every stage; so a small tile
// still keeps a multiprocessor busy.
#pragma once

#include <algorithm>

#include "kernels/matmul/panel.cuh"

// The sizes of a block's tile, of a stage along k, and of a warp's tile. A kernel's shape derives
// from this, and may restate the last four.
template <typename Stored_, int Rows, int Columns, int Depth, int WarpRows, int WarpColumns>
struct FmaShape {
  using Stored = Stored_;
  static constexpr int rows = Rows, columns = Columns, depth = Depth, threads = 256;
  static constexpr int warp_rows = WarpRows, warp_columns = WarpColumns;
  static constexpr int warps_down = rows / warp_rows, warps_across = columns / warp_columns;
  static constexpr int slices = threads / 32 / (warps_down * warps_across);
  static_assert(depth % (16 * slices) == 0);

  static constexpr int stages = 3, resident_blocks = 1;
  static constexpr bool copies_vectors = true; // float32 only; one kernel for each transposition
  // A fallback most likely finds nothing to do, so it has few blocks. It also states `is_built`.
  static constexpr bool is_fallback = false;
};

template <typename Shape> struct FmaProduct {
  Operand<typename Shape::Stored> a, b;
  void *c; // of Compute<Stored> where there are several sections
  int64_t row_stride, column_stride, batch_stride, results, k, section_length;
  const typename Shape::Stored *bias;
  bool is_transposed; // so that a row of the tile is a column of c
  unsigned sections;
  Compute<typename Shape::Stored> alpha, beta;
  const int *wanted; // a fallback does nothing unless this is set
};

template <typename Shape, bool AAlongK, bool BAlongK> struct FmaStage {
  Panel<Shape, Shape::rows, AAlongK> a;
  Panel<Shape, Shape::columns, BAlongK> b;
};

template <typename Shape> using SliceSums = double[Shape::slices][Shape::rows][Shape::columns + 1];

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
  using Stored = typename Shape::Stored;
  extern __shared__ __align__(32) unsigned char fma_memory[];
  Stage *ring = reinterpret_cast<Stage *>(fma_memory);

  int64_t matrix = p.sections == 1 ? result : static_cast<unsigned>(result) / p.sections;
  int64_t start = (result - matrix * p.sections) * p.section_length;
  int rows = min(p.a.lines - row, int64_t{Shape::rows});
  int columns = min(p.b.lines - column, int64_t{Shape::columns});
  auto *a = p.a.data + matrix * p.a.batch_stride + row * (p.a.along_k ? p.a.leading : 1);
  auto *b = p.b.data + matrix * p.b.batch_stride + column * (p.b.along_k ? p.b.leading : 1);
  a += start * (p.a.along_k ? 1 : p.a.leading);
  b += start * (p.b.along_k ? 1 : p.b.leading);

  WarpTile<Shape> own;
  int64_t unread = min(p.k - start, p.section_length), steps = ceil_div(unread, Shape::depth);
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
      ring[filling].a.fill(p.a, a, rows, depth);
      ring[filling].b.fill(p.b, b, columns, depth);
      a += Shape::depth * (p.a.along_k ? 1 : p.a.leading);
      b += Shape::depth * (p.b.along_k ? 1 : p.b.leading);
      unread -= depth;
    }
    commit_copies();
    filling = filling + 1 == Shape::stages ? 0 : filling + 1;
    if (step >= 0) own.add(ring[filling]);
  }

  __syncthreads();
  auto &slices = *reinterpret_cast<SliceSums<Shape> *>(fma_memory);
  own.template hand_in<Stage>(slices);
  __syncthreads();

  int64_t corner = result * p.batch_stride + row * p.row_stride + column * p.column_stride;
#pragma unroll 4
  for (int cell = threadIdx.x; cell < Shape::rows * Shape::columns; cell += Shape::threads) {
    int i = cell / Shape::columns, j = cell % Shape::columns;
    int64_t place = corner + i * p.row_stride + j * p.column_stride;
    double sum = slices[0][i][j];
#pragma unroll
    for (int slice = 1; slice < Shape::slices; slice++) sum += slices[slice][i][j];
    if (i >= rows || j >= columns) continue;
    if (p.sections > 1) {
      static_cast<Compute<Stored> *>(p.c)[place] = sum;
      continue;
    }
    Stored *element = static_cast<Stored *>(p.c) + place;
    const Stored *old = p.bias ? p.bias + (p.is_transposed ? row + i : column + j) : element;
    store_result<Stored, Compute<Stored>>(element, sum, p.alpha, old, p.beta);
  }
  __syncthreads();
}

template <typename Shape, typename Stage>
__global__ void __launch_bounds__(Shape::threads, Shape::resident_blocks)
    fma_product(const __grid_constant__ FmaProduct<Shape> p) {
  grid_dependency_wait();
  if constexpr (!Shape::is_fallback) {
    for (int64_t result = blockIdx.z; result < p.results; result += gridDim.z)
      for (int64_t y = blockIdx.y; y * Shape::rows < p.a.lines; y += gridDim.y)
        for (int64_t x = blockIdx.x; x * Shape::columns < p.b.lines; x += gridDim.x)
          fma_tile<Shape, Stage>(p, result, y * Shape::rows, x * Shape::columns);
  } else if constexpr (Shape::is_built) {
    if (!*p.wanted) return;
    unsigned across = ceil_div(p.b.lines, Shape::columns), down = ceil_div(p.a.lines, Shape::rows);
    for (unsigned tile = blockIdx.x; tile < p.results * down * across; tile += gridDim.x)
      fma_tile<Shape, Stage>(p, tile / across / down, int64_t{tile / across % down} * Shape::rows,
                             int64_t{tile % across} * Shape::columns);
  }
}

template <typename Shape, bool AAlongK, bool BAlongK>
cudaError_t launch_fma_layout(const FmaProduct<Shape> &p, const MatmulQueue &queue) {
  using Stage = FmaStage<Shape, AAlongK, BAlongK>;
  constexpr auto kernel = fma_product<Shape, Stage>;
  auto bytes_for = [](int64_t stages) {
    return std::max(stages * sizeof(Stage), sizeof(SliceSums<Shape>));
  };
  size_t bytes =
      bytes_for(std::min<int64_t>(Shape::stages, ceil_div(p.section_length, Shape::depth)));
  if (bytes > 48 << 10)
    TRY_CUDA(allow_shared_bytes<kernel>(queue.ordinal, bytes_for(Shape::stages)));
  auto side = [](int64_t count) { return static_cast<unsigned>(std::min<int64_t>(count, 65535)); };
  dim3 blocks(side(ceil_div(p.b.lines, Shape::columns)), side(ceil_div(p.a.lines, Shape::rows)),
              side(p.results));
  if (Shape::is_fallback) blocks = queue.multiprocessors;
  return launch_dependent(kernel, {blocks, Shape::threads, bytes}, queue.stream, p);
}

template <typename Shape>
cudaError_t launch_fma(const MatmulPlan &plan, const MatmulQueue &queue,
                       const int *wanted = nullptr) {
  using Stored = typename Shape::Stored;
  using Value = Compute<Stored>;
  unsigned sections = ceil_div(plan.k, queue.section_length);
  FmaProduct<Shape> p = {rows_of_a<Stored>(plan),
                         columns_of_b<Stored>(plan),
                         plan.c.data,
                         plan.c.leading,
                         1,
                         plan.c.batch_stride,
                         plan.batch * sections,
                         plan.k,
                         queue.section_length,
                         static_cast<const Stored *>(plan.bias),
                         plan.n <= Shape::rows && plan.n < plan.m,
                         sections,
                         static_cast<Value>(plan.alpha),
                         static_cast<Value>(plan.beta),
                         wanted};
  // A tile is wider than it is tall, so a thin result is computed as its transpose.
  if (p.is_transposed) {
    std::swap(p.a, p.b);
    std::swap(p.row_stride, p.column_stride);
  }
  if constexpr (Shape::copies_vectors) {
    if (!p.a.along_k && !p.b.along_k) return launch_fma_layout<Shape, false, false>(p, queue);
    if (!p.a.along_k) return launch_fma_layout<Shape, false, true>(p, queue);
    if (!p.b.along_k) return launch_fma_layout<Shape, true, false>(p, queue);
  }
  return launch_fma_layout<Shape, true, true>(p, queue);
}
