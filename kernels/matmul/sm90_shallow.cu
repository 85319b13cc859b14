// float32 products with a short k, which the writing of c bounds. The arithmetic is that of `wide`.
//
// A block splits all of 128 columns of b into shared memory, once. Its three warpgroups then each
// take 64 rows of a at a time, straight from global memory into registers.
#include "kernels/matmul/redo.cuh"
#include "kernels/matmul/sm90_wide_stage.cuh"

constexpr int GROUPS = MATMUL_SHALLOW_GROUPS, THREADS = GROUPS * WARPGROUP, WARPS = THREADS / WARP;
constexpr int SIDE = MATMUL_TILE / 2; // a warpgroup's rows, and the columns of one wgmma

// A work is one strip of columns, for one of `shares` interleaved shares of the rows.
struct ShallowProduct {
  FloatProduct product;
  int stages, strips, shares, works;
};

// The stages come last, since there may be fewer.
struct ShallowShared {
  FloatStaging staging[WARPS];
  Cell columns[MATMUL_SHALLOW_STAGES][2][PARTS][CELLS][SIDE];

  static int bytes_with(int stages) { return sizeof staging + stages * sizeof *columns; }
};

#if SM90_CODE
namespace {

using Values = float[2 * CELLS];

// Reads stages of `Count` lines, `first` + q and every 8th after it, in the order that `split`
// wants.
template <int Count> struct Reader {
  const float *next[Count];
  int left; // steps of k

  __device__ Reader(const Operand<float> &operand, int matrix, int first, int stage, int k) {
    int step = stage * DEPTH + own_lane() % 4;
    left = k - step;
#pragma unroll
    for (int i = 0; i < Count; i++)
      next[i] = line_at(operand, matrix, first + 8 * i + own_lane() / 4, step);
  }

  // Past k lie zeros.
  __device__ void read(Values *values, int64_t stride) {
#pragma unroll
    for (int line = 0; line < Count; line++)
#pragma unroll
      for (int i = 0; i < 2 * CELLS; i++, next[line] += 4 * stride) {
        next[line] = opaque(next[line]);
        values[line][i] = 4 * i < left ? *next[line] : 0;
      }
    left -= DEPTH;
  }
};

__device__ void split_columns(const ShallowProduct &p, int matrix, int column, int warp,
                              ShallowShared &shared) {
  constexpr int together = 4, eights = MATMUL_TILE / 8;
#pragma unroll 1
  for (int first = warp; first < eights * p.stages; first += together * WARPS) {
    Values values[together];
#pragma unroll
    for (int i = 0, item = first; i < together && item < eights * p.stages; i++, item += WARPS)
      Reader<1>(p.product.b, matrix, column + item % eights * 8, item / eights, p.product.k)
          .read(values + i, p.product.b.k_stride());
#pragma unroll
    for (int i = 0, item = first; i < together && item < eights * p.stages; i++, item += WARPS) {
      int line = item % eights * 8;
      store_parts(values[i], shared.columns[item / eights][line / SIDE], line % SIDE);
    }
  }
  fence_async_proxy();
}

template <int Cells>
__device__ void add_stage(float (&total)[SIDE], Parts (&rows)[2],
                          const Cell (&columns)[2][PARTS][CELLS][SIDE], int halves) {
#pragma unroll
  for (int half = 0; half < 2; half++) {
    if (half == halves) break;
    float latest[SIDE / 2];
    pin(latest);
    multiply_stage<PARTS, PARTS, Cells>(latest, rows, columns[half]);
    wgmma_wait<0>();
    pin(latest);
    add_unscaled(total + half * SIDE / 2, latest);
  }
}

} // namespace
#endif

static __global__ void __launch_bounds__(THREADS, 1)
    shallow_product(const __grid_constant__ ShallowProduct p) {
#if SM90_CODE
  extern __shared__ __align__(1024) unsigned char shallow_memory[];
  auto &shared = *reinterpret_cast<ShallowShared *>(shallow_memory);
  const FloatProduct &product = p.product;
  int warp = warp_uniform(threadIdx.x / WARP), m = product.epilogue.m;
  // Groups that stored at the same time would also multiply at the same time.
  Turns<GROUPS> storing(warp / 4);
  grid_dependency_wait();
  for (int work = blockIdx.x; work < p.works; work += gridDim.x) {
    int column = work % p.strips * MATMUL_TILE, share = work / p.strips % p.shares,
        matrix = work / p.strips / p.shares;
    int halves = column + SIDE < product.epilogue.n ? 2 : 1, gap = p.shares * GROUPS * SIDE;
    Corner at = {matrix, (warp / 4 * p.shares + share) * SIDE + warp % 4 * 16, column};
    Values values[2];
    Reader<2> reader(product.a, matrix, at.row, 0, product.k);
    int64_t stride = product.a.k_stride();
    reader.read(values, stride);
    __syncthreads();
    split_columns(p, matrix, column, warp, shared);
    __syncthreads();

    for (int round = share * SIDE; round < m; round += gap, at.row += gap) {
      float total[SIDE] = {};
      int stages = at.row / SIDE * SIDE < m ? p.stages : 0;
      product.epilogue.prefetch<SIDE>(at);
#pragma unroll 1
      for (int stage = 0; stage < stages; stage++) {
        Parts rows[2];
        split_rows<PARTS>(values, rows);
        if (stage + 1 == stages) reader = {product.a, matrix, at.row + gap, 0, product.k};
        reader.read(values, stride);
        if (product.k - stage * DEPTH <= DEPTH / 2)
          add_stage<CELLS / 2>(total, rows, shared.columns[stage], halves);
        else
          add_stage<CELLS>(total, rows, shared.columns[stage], halves);
      }
      storing.wait();
      store_or_redo(total, product, {matrix, 0, product.k}, at, shared.staging[warp], 0);
      storing.pass();
    }
  }
#endif
}

cudaError_t matmul_shallow(const MatmulPlan *plan, const MatmulQueue *queue) {
  ShallowProduct p = {FloatProduct::of(*plan), static_cast<int>(ceil_div(plan->k, DEPTH)),
                      static_cast<int>(ceil_div(plan->n, MATMUL_TILE)), queue->tiling.shares};
  p.works = plan->batch * p.strips * p.shares;
  TRY_CUDA(allow_shared_bytes<shallow_product>(queue->ordinal, sizeof(ShallowShared)));
  Grid grid = {std::min(p.works, queue->multiprocessors), THREADS,
               static_cast<size_t>(ShallowShared::bytes_with(p.stages))};
  return launch_dependent(shallow_product, grid, queue->stream, p);
}
