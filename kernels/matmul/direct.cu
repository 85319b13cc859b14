// Products of aligned 16-bit matrices on Hopper's tensor cores, read where they lie.
//
// Each block makes one tile of c. One thread feeds a ring of stages, and a warpgroup multiplies
// each 64 rows. Large tiles come in pairs, one above the other, which each fetch half of b for
// both.
#include <algorithm>

#include "kernels/matmul/store.cuh"
#if HOPPER_CODE
#include "kernels/matmul/ring.cuh"
#endif

constexpr int SIDE = MATMUL_BOX_ROWS, BOX_BYTES = SIDE * MATMUL_BOX_ROW_BYTES;

// A tile is measured in boxes.
template <int Down, int Across, int Blocks, int MostStages> struct DirectShape {
  static constexpr int down = Down, across = Across, blocks = Blocks, most_stages = MostStages;
  static constexpr int warps = 4 * down, threads = 32 * warps + 32;
  using OwnTray = Tray<2 * SIDE * across>;
  // The ring comes last, since it may be cut short.
  __host__ __device__ static constexpr size_t bytes_with(int stages) {
    return ceil_div(warps * sizeof(OwnTray) + 2 * most_stages * 8, 1024) * 1024 +
           stages * (down + across) * BOX_BYTES;
  }
};
using SmallTiles = DirectShape<1, 1, 1, 12>;
using LargeTiles = DirectShape<2, 4, 2, 4>;

struct DirectProduct {
  CUtensorMap a, b;
  Output c;
  int steps, stages;
  bool a_is_batch, b_is_batch;
};

#if HOPPER_CODE
namespace {

using Box = unsigned char[BOX_BYTES];

template <typename Shape> struct Shared {
  typename Shape::OwnTray trays[Shape::warps];
  Traffic<Shape::most_stages, Shape::blocks> traffic;
  struct alignas(1024) {
    Box a[Shape::down], b[Shape::across];
  } ring[Shape::most_stages];
};

// Fetches a step of the boxes of tile number `tile`, which `Sharers` blocks have in common.
template <bool AlongK, int Sharers, int Count>
__device__ void fetch(Box (&boxes)[Count], const CUtensorMap &map, int matrix, int tile, int step,
                      Barrier &filled) {
#pragma unroll
  for (int first = 0; first < Count; first += Sharers) {
    int i = first + blockIdx.y % Sharers;
    copy_box<AlongK, Sharers>(boxes[i], map, matrix, (tile * Count + i) * SIDE, step * SIDE,
                              filled);
  }
}

template <typename Shape, bool AAlongK, bool BAlongK>
__device__ void feed(const DirectProduct &p, Shared<Shape> &shared) {
  int a_matrix = p.a_is_batch ? blockIdx.z : 0, b_matrix = p.b_is_batch ? blockIdx.z : 0;
  Cursor cursor = {p.stages};
  for (int step = 0; step < p.steps; step++, cursor.advance()) {
    auto &stage = shared.ring[cursor.index];
    Barrier &filled = shared.traffic.claim(cursor, sizeof stage);
    fetch<AAlongK, 1>(stage.a, p.a, a_matrix, blockIdx.y, step, filled);
    fetch<BAlongK, Shape::blocks>(stage.b, p.b, b_matrix, blockIdx.x, step, filled);
  }
}

template <typename Stored, typename Shape, bool AAlongK, bool BAlongK>
__device__ void compute(const DirectProduct &p, Shared<Shape> &shared) {
  // 16 steps of k are 32 bytes along a box's row, or 16 of its rows; descriptors count 16 bytes.
  constexpr int a_advance = AAlongK ? 2 : 128, b_advance = BAlongK ? 2 : 128;
  constexpr int columns = Shape::across * SIDE;
  int warp = __shfl_sync(ALL_LANES, threadIdx.x / 32, 0);
  float total[columns / 2] = {};
  Cursor cursor = {p.stages};
  sum_whole(total, p.steps, shared.traffic, cursor, [&](int) {
    auto &stage = shared.ring[cursor.index];
    uint64_t a = describe_boxes(stage.a[warp / 4]), b = describe_boxes(stage.b);
    begin_products();
#pragma unroll
    for (int i = 0; i < SIDE / 16; i++)
      multiply<Stored, AAlongK, BAlongK>(total, a + i * a_advance, b + i * b_advance, true);
    commit_products();
  });
  auto out = p.c.rows<Stored, columns>(blockIdx.z, blockIdx.y * Shape::down * SIDE + 16 * warp,
                                       blockIdx.x * columns);
  if (!out.is_empty()) store(total, p.c, out, shared.trays[warp]);
}

} // namespace

template <typename Stored, typename Shape, bool AAlongK, bool BAlongK>
static __global__ void __launch_bounds__(Shape::threads) __cluster_dims__(1, Shape::blocks)
    direct_product(const __grid_constant__ DirectProduct p) {
  static_assert(sizeof(Shared<Shape>) == Shape::bytes_with(Shape::most_stages));
  extern __shared__ __align__(1024) unsigned char direct_memory[];
  auto &shared = *reinterpret_cast<Shared<Shape> *>(direct_memory);
  bool feeds = threadIdx.x == 32 * Shape::warps;
  if (feeds) prefetch(p.a), prefetch(p.b);
  shared.traffic.open(Shape::warps);
  grid_dependency_wait();
  if (threadIdx.x / 32 < Shape::warps)
    compute<Stored, Shape, AAlongK, BAlongK>(p, shared);
  else if (feeds)
    feed<Shape, AAlongK, BAlongK>(p, shared);
  shared.traffic.close();
}
#else
template <typename Stored, typename Shape, bool AAlongK, bool BAlongK>
static __global__ void direct_product(const __grid_constant__ DirectProduct) {}
#endif

template <typename Stored, typename Shape, bool AAlongK, bool BAlongK>
static cudaError_t launch_direct(const MatmulPlan &plan, const MatmulQueue &queue) {
  constexpr auto kernel = direct_product<Stored, Shape, AAlongK, BAlongK>;
  dim3 blocks(ceil_div(plan.n, Shape::across * SIDE),
              ceil_div(plan.m, Shape::blocks * Shape::down * SIDE) * Shape::blocks, plan.batch);
  // A shorter ring lets several blocks share a multiprocessor.
  bool crowded = int64_t{blocks.x} * blocks.y * blocks.z > queue.multiprocessors;
  int steps = ceil_div(plan.k, SIDE), stages = std::min(steps, crowded ? 4 : Shape::most_stages);
  TRY_CUDA(allow_shared_bytes<kernel>(queue.ordinal, Shape::bytes_with(Shape::most_stages)));
  return launch_dependent(kernel, {blocks, Shape::threads, Shape::bytes_with(stages)}, queue.stream,
                          {queue.boxes[0], queue.boxes[1], output_of(plan), steps, stages,
                           plan.a.batch_stride != 0, plan.b.batch_stride != 0});
}

template <typename Stored, typename Shape>
static cudaError_t launch_layout(const MatmulPlan &plan, const MatmulQueue &queue) {
  static constexpr decltype(&launch_direct<Stored, Shape, true, true>) launchers[2][2] = {
      {launch_direct<Stored, Shape, true, false>, launch_direct<Stored, Shape, true, true>},
      {launch_direct<Stored, Shape, false, false>, launch_direct<Stored, Shape, false, true>}};
  return launchers[plan.a.transposed][plan.b.transposed](plan, queue);
}

template <typename Shape>
static cudaError_t launch_dtype(const MatmulPlan &plan, const MatmulQueue &queue) {
  return plan.dtype == DTYPE_FLOAT16 ? launch_layout<half, Shape>(plan, queue)
                                     : launch_layout<nv_bfloat16, Shape>(plan, queue);
}

cudaError_t matmul_direct(const MatmulPlan *plan, const MatmulQueue *queue) {
  return launch_dtype<SmallTiles>(*plan, *queue);
}

cudaError_t matmul_paired(const MatmulPlan *plan, const MatmulQueue *queue) {
  return launch_dtype<LargeTiles>(*plan, *queue);
}
