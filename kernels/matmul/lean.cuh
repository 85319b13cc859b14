// Products that latency or memory bounds. Operands go from global memory straight into the
// fragments of mma.sync, by vectors, with no stage in shared memory and no barrier on the way.
//
// Each warp of a block makes the block's whole tile, for a slice of k: the warps take its rounds in
// turn. The blocks of a cluster share out k further. float32 is multiplied and summed in float64
// within a slice.
#pragma once

#include "kernels/matmul/dmma.cuh"
#include "kernels/matmul/lean_fragments.cuh"
#include "kernels/matmul/sm90_gathering.cuh"
#include "kernels/matmul/step.cuh"

// A warp keeps `Ahead` rounds of loads in flight.
template <typename Stored_, int Rows, int Columns, int Warps, int Ahead, int BlocksPerSm>
struct LeanShape {
  using Stored = Stored_;
  static constexpr int rows = Rows, columns = Columns, warps = Warps, threads = Warps * WARP;
  static constexpr int ahead = Ahead, blocks_per_sm = BlocksPerSm;
  // The threads that finish the tile, and the entries that each does.
  static constexpr int finishers = std::min(threads, Rows *Columns),
                       held = Rows * Columns / finishers;
};

template <typename Stored> struct LeanProduct {
  Operand<Stored> a, b;
  Epilogue<Stored> epilogue;
  Step<Stored> step;
  int k, split_length;
  // The first tiles across c send for so many steps of b while the kernel before still runs.
  int early_tiles, prefetched;
};

// mma's rows are the columns of c, so that 8 rows of c fill its short side.
template <typename Shape, bool AAlongK, bool BAlongK> struct LeanSlice {
  using Stored = typename Shape::Stored;
  using Rows = Fragments<Stored, Shape::rows, AAlongK, Shape::warps>;
  using Columns = Fragments<Stored, Shape::columns, BAlongK, Shape::warps>;
  using Sums = float[Shape::rows][Shape::columns + (AAlongK && BAlongK ? 4 : 1)];
  static constexpr int stride = Rows::stride;
  std::conditional_t<sizeof(Stored) == 4, double, float> sums[Columns::groups / 2][Rows::groups]
                                                             [4] = {};

  template <typename Meanwhile>
  __device__ void add(typename Rows::Source a, typename Columns::Source b, int length,
                      Meanwhile meanwhile) {
    Rows rows[Shape::ahead];
    Columns columns[Shape::ahead];
#pragma unroll
    for (int i = 0; i < Shape::ahead; i++) columns[i].load(b), rows[i].load(a);
    meanwhile();
#pragma unroll 1
    for (; length > 0; length -= Shape::ahead * stride)
#pragma unroll
      for (int i = 0; i < Shape::ahead; i++) {
        if (length <= i * stride) break;
        multiply(rows[i], columns[i]);
        columns[i].load(b), rows[i].load(a);
      }
  }

  __device__ void hand_in(Sums &slice) const {
    int lane = own_lane();
#pragma unroll
    for (int pair = 0; pair < Columns::groups / 2; pair++)
#pragma unroll
      for (int group = 0; group < Rows::groups; group++)
#pragma unroll
        for (int i = 0; i < 4; i++)
          slice[Rows::line_of(lane % 4 * 2 + i % 2, group)]
               [Columns::line_of(lane / 4, 2 * pair + i / 2)] =
                   static_cast<float>(sums[pair][group][i]);
  }

private:
  __device__ void multiply(const Rows &rows, const Columns &columns) {
#pragma unroll
    for (int word = 0; word < 4; word += 4 / sizeof(Stored))
#pragma unroll
      for (int pair = 0; pair < Columns::groups / 2; pair++)
#pragma unroll
        for (int group = 0; group < Rows::groups; group++) {
          uint32_t upper = columns.word(2 * pair, word), lower = columns.word(2 * pair + 1, word);
          if constexpr (sizeof(Stored) == 4)
            multiply_add(sums[pair][group], __uint_as_float(upper), __uint_as_float(lower),
                         __uint_as_float(rows.word(group, word)));
          else
            multiply_add_narrow<Stored>(sums[pair][group],
                                        {upper, lower, columns.word(2 * pair, word + 1),
                                         columns.word(2 * pair + 1, word + 1)},
                                        {rows.word(group, word), rows.word(group, word + 1)});
        }
  }
};

// The grid's x counts tiles across c, y the splits of k, and z tiles down all of the batch.
template <typename Shape, bool AAlongK, bool BAlongK>
__global__ void __launch_bounds__(Shape::threads, Shape::blocks_per_sm)
    lean_product(const __grid_constant__ LeanProduct<typename Shape::Stored> p) {
  using Slice = LeanSlice<Shape, AAlongK, BAlongK>;
  __shared__ typename Slice::Sums slices[Shape::warps];
#if SM90_CODE
  using Splits = Gathering<Shape::finishers / WARP, Shape::held>;
  __shared__ Splits splits;
  __shared__ typename Splits::Slots slots;
  if (gridDim.y > 1) splits.initialize(), arrive_in_cluster();
#endif
  int warp = threadIdx.x / WARP;
  int rows = p.a.lines, down = (rows + Shape::rows - 1) / Shape::rows;
  int matrix = blockIdx.z / down, row = blockIdx.z % down * Shape::rows,
      column = blockIdx.x * Shape::columns;
  int first = blockIdx.y * p.split_length, skipped = warp * Slice::Rows::depth;
  int start = first + skipped, length = min(p.split_length, p.k - first) - skipped;
  typename Slice::Rows::Source a(p.a, matrix, row, start, length);
  typename Slice::Columns::Source b(p.b, matrix, column, start, length);
  if (row == 0 && static_cast<int>(blockIdx.x) < p.early_tiles) b.prefetch(p.prefetched);

  constexpr int gap = Shape::finishers / Shape::columns;
  int i = threadIdx.x / Shape::columns, j = threadIdx.x % Shape::columns;
  bool has_entries = threadIdx.x < Shape::finishers && gathers_here(warp) && column + j < p.b.lines;
  EntryRun run = {matrix, row + i, column + j, gap,
                  has_entries ? (rows - row - i + gap - 1) / gap : 0};
#if SM90_CODE
  if (gridDim.y > 1) wait_for_cluster();
#endif
  grid_dependency_wait();
  Slice slice;
  Finisher<typename Shape::Stored, Shape::held> finisher(p.epilogue, p.step, run);
  slice.add(a, b, length, [&] { finisher.fetch(); });
  slice.hand_in(slices[warp]);
  __syncthreads();
  if (threadIdx.x >= Shape::finishers) return;

  float sums[Shape::held] = {};
#pragma unroll
  for (const auto &other : slices)
#pragma unroll
    for (int held = 0; held < Shape::held; held++) sums[held] += other[i + held * gap][j];
#if SM90_CODE
  if (gridDim.y > 1 && !splits.gather(sums, warp, slots)) return;
#endif
  finisher.finish(sums);
}

template <typename Stored>
LeanProduct<Stored> lean_product_of(const MatmulPlan &plan, const MatmulTiling &tiling) {
  LeanProduct<Stored> p = {rows_of_a<Stored>(plan),    columns_of_b<Stored>(plan),
                           Epilogue<Stored>::of(plan), Step<Stored>::of(plan),
                           static_cast<int>(plan.k),   static_cast<int>(tiling.split_length)};
  if (tiling.transposed) {
    std::swap(p.a, p.b);
    p.epilogue = p.epilogue.transposed(), p.step = p.step.transposed();
  }
  return p;
}

template <typename Shape, bool AAlongK, bool BAlongK>
cudaError_t launch_lean(LeanProduct<typename Shape::Stored> p, int64_t batch,
                        const MatmulQueue &queue) {
  // More than this might be gone from L2 again before it is read.
  constexpr int64_t most_prefetched_bytes = 16 << 20;
  p.early_tiles = queue.multiprocessors * Shape::blocks_per_sm;
  int64_t early_lines = batch * std::min<int64_t>(p.b.lines, p.early_tiles * Shape::columns);
  p.prefetched = most_prefetched_bytes / sizeof(typename Shape::Stored) /
                 (early_lines * ceil_div(p.k, p.split_length));
  dim3 blocks(ceil_div(p.b.lines, Shape::columns), ceil_div(p.k, p.split_length),
              batch * ceil_div(p.a.lines, Shape::rows));
  return launch_dependent(lean_product<Shape, AAlongK, BAlongK>,
                          {blocks, Shape::threads, 0, dim3(1, blocks.y)}, queue.stream, p);
}
