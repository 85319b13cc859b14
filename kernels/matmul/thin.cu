// float32 products with a few rows, which memory bounds: b goes straight into registers, and is
// multiplied by plain float32 multiply-adds.
//
// A block makes 8×32 entries of c. Its threads form slices, which share out each stage of k.
#include <cooperative_groups.h>

#include "kernels/matmul/epilogue.cuh"
#include "kernels/matmul/operand.cuh"

constexpr int ROWS = MATMUL_THIN_ROWS, COLUMNS = MATMUL_THIN_COLUMNS, DEPTH = MATMUL_THIN_DEPTH;
constexpr int THREADS = ROWS * COLUMNS;
static_assert(THREADS == DEPTH && ROWS == 8);

struct ThinProduct {
  Operand<float> a, b;
  Epilogue<float> epilogue;
  int k, split_length;
  unsigned down; // tiles
  bool clustered;
};

namespace {

// A warp reads runs of b's memory: 32 steps of a column, or 16 columns at each of two steps.
template <bool AlongK> struct Slice {
  static constexpr int count = AlongK ? 32 : 16, columns = count / 8, steps = DEPTH / count;
  int number = AlongK ? threadIdx.x % count : threadIdx.x / 16;
  __device__ static int column(int i) {
    return AlongK ? threadIdx.x / count * columns + i : threadIdx.x % 16 + 16 * i;
  }
};

template <bool AlongK> union Shared {
  float4 a[2][ROWS / 4][DEPTH]; // two stages
  float slices[Slice<AlongK>::count][THREADS + 1];
};

// Returns entry number threadIdx.x of the tile, summed over `length` steps.
template <bool AlongK>
__device__ float sum_tile(const ThinProduct &p, int matrix, int row, int column, int start,
                          int length) {
  using Own = Slice<AlongK>;
  __shared__ Shared<AlongK> shared;
  Own slice;
  int64_t b_step = AlongK ? 1 : p.b.leading;
  const float *a = p.a.at(matrix, row, start + threadIdx.x), *b[Own::columns];
#pragma unroll
  for (int i = 0; i < Own::columns; i++)
    b[i] = p.b.at(matrix, min(column + Own::column(i), static_cast<int>(p.b.lines) - 1),
                  start + slice.number);
  int rows = p.a.lines - row;

  float sums[Own::columns][ROWS] = {};
#pragma unroll 1
  for (int stage = 0; length > 0; length -= DEPTH, stage ^= 1, a += DEPTH * p.a.k_stride()) {
    float left[ROWS], right[Own::steps][Own::columns];
#pragma unroll
    for (int i = 0; i < ROWS; i++)
      left[i] = i < rows && static_cast<int>(threadIdx.x) < length ? a[i * p.a.line_stride()] : 0;
#pragma unroll
    for (int step = 0; step < Own::steps; step++)
#pragma unroll
      for (int i = 0; i < Own::columns; b[i++] += Own::count * b_step)
        right[step][i] = slice.number + step * Own::count < length ? *b[i] : 0;
#pragma unroll
    for (int i = 0; i < ROWS; i += 4)
      shared.a[stage][i / 4][threadIdx.x] = {left[i], left[i + 1], left[i + 2], left[i + 3]};
    __syncthreads();
#pragma unroll
    for (int half = 0; half < ROWS; half += 4) {
      if (half >= rows) break;
#pragma unroll
      for (int step = 0; step < Own::steps; step++) {
        auto four = reinterpret_cast<const Pack<float, 4> &>(
            shared.a[stage][half / 4][slice.number + step * Own::count]);
#pragma unroll
        for (int i = 0; i < 4 * Own::columns; i++)
          sums[i / 4][half + i % 4] =
              fmaf(four.lane[i % 4], right[step][i / 4], sums[i / 4][half + i % 4]);
      }
    }
  }

  __syncthreads();
#pragma unroll
  for (int i = 0; i < ROWS * Own::columns; i++)
    shared.slices[slice.number][i % ROWS * COLUMNS + Own::column(i / ROWS)] =
        sums[i / ROWS][i % ROWS];
  __syncthreads();
  float fours[4] = {};
#pragma unroll
  for (int i = 0; i < Own::count; i++) fours[i % 4] += shared.slices[i][threadIdx.x];
  return (fours[0] + fours[1]) + (fours[2] + fours[3]);
}

} // namespace

// The grid's y counts the splits of k.
template <bool AlongK>
static __global__ void __launch_bounds__(THREADS, AlongK ? 2 : 3)
    thin_product(const __grid_constant__ ThinProduct p) {
  int matrix = blockIdx.z, row = blockIdx.x % p.down * ROWS, column = blockIdx.x / p.down * COLUMNS;
  int start = blockIdx.y * p.split_length;
#if __CUDA_ARCH__ >= 900
  auto cluster = cooperative_groups::this_cluster();
  if (p.clustered)
    cluster.barrier_arrive(); // a block must have started before another writes to it
#endif
  grid_dependency_wait();
  float sum = sum_tile<AlongK>(p, matrix, row, column, start, min(p.split_length, p.k - start));
#if __CUDA_ARCH__ >= 900
  if (p.clustered) {
    __shared__ float splits[MATMUL_LARGEST_CLUSTER][THREADS];
    cluster.barrier_wait();
    *cluster.map_shared_rank(&splits[blockIdx.y][threadIdx.x], 0) = sum;
    cluster.barrier_arrive();
    if (blockIdx.y > 0) return;
    cluster.barrier_wait();
    for (unsigned split = 1; split < gridDim.y; split++) sum += splits[split][threadIdx.x];
  }
#endif
  row += threadIdx.x / COLUMNS, column += threadIdx.x % COLUMNS;
  if (row < p.a.lines && column < p.b.lines)
    p.epilogue.store(p.clustered ? matrix : matrix * gridDim.y + blockIdx.y, row, column, sum);
}

cudaError_t matmul_thin(const MatmulPlan *plan, const MatmulQueue *queue) {
  const MatmulTiling &tiling = queue->tiling;
  ThinProduct p = {rows_of_a<float>(*plan),
                   columns_of_b<float>(*plan),
                   Epilogue<float>::of(*plan),
                   static_cast<int>(plan->k),
                   static_cast<int>(tiling.split_length),
                   0,
                   tiling.clustered};
  if (tiling.transposed) std::swap(p.a, p.b), p.epilogue = p.epilogue.transposed();
  p.down = ceil_div(p.a.lines, ROWS);
  dim3 blocks(p.down * ceil_div(p.b.lines, COLUMNS), ceil_div(plan->k, tiling.split_length),
              plan->batch);
  return launch_dependent(p.b.along_k ? thin_product<true> : thin_product<false>,
                          {blocks, THREADS, 0, dim3(1, tiling.clustered ? blocks.y : 1)},
                          queue->stream, p);
}
