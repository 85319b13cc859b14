// Small products of aligned float32 matrices at tf32's precision, read where they lie.
//
// Each block makes one 64×64 tile of c, as in direct.cu. But `wgmma` reads tf32 from shared memory
// only along k. So one operand must lie that way, and the other goes through registers; where the
// first is a, the tile is made as its transpose.
#include "kernels/matmul/packed.cuh"
#if HOPPER_CODE
#include "kernels/matmul/ring.cuh"
#endif

constexpr int SIDE = MATMUL_BOX_ROW_BYTES / sizeof(float), TILE = 2 * SIDE;
constexpr int WARPS = 4, THREADS = 32 * WARPS + 32, MOST_STAGES = 12;

struct Tf32Operand {
  CUtensorMap map;
  int64_t stride; // in c, from one of its lines to the next
  int lines;
  bool is_batch;
};

struct Tf32Product {
  Tf32Operand held, shared; // the one that goes through registers, and the other
  float *c;
  int64_t batch_stride;
  float alpha, beta;
  int steps, stages;
};

// The ring comes after its barriers, since it may be cut short.
__host__ __device__ constexpr size_t bytes_with(int stages) {
  return 1024 + stages * 2 * TILE * SIDE * sizeof(float);
}

#if HOPPER_CODE
namespace {

using Box = float[SIDE][SIDE];

struct Shared {
  Traffic<MOST_STAGES, 1> traffic;
  struct alignas(1024) {
    Box held[2], shared[2];
  } ring[MOST_STAGES];
};
static_assert(sizeof(Shared) == bytes_with(MOST_STAGES));

template <bool AlongK>
__device__ void fetch(Box (&boxes)[2], const Tf32Operand &operand, int tile, int step,
                      Barrier &filled) {
#pragma unroll
  for (int i = 0; i < 2; i++)
    copy_box<AlongK, 1>(boxes[i], operand.map, operand.is_batch ? blockIdx.z : 0,
                        tile * TILE + i * SIDE, step * SIDE, filled);
}

// The held line that makes this thread's upper or lower row of sums. The order keeps a warp's reads
// in different banks.
template <bool AlongK> __device__ int held_line(int lower) {
  int warp = threadIdx.x / 32, quad = threadIdx.x % 32 / 4;
  return AlongK ? 16 * warp + 8 * lower + quad
                : warp / 2 * 32 + quad / 4 * 16 + warp % 2 * 8 + 4 * lower + quad % 4;
}

template <bool AlongK> __device__ float read(const Box (&boxes)[2], int line, int k) {
  int row = AlongK ? line % SIDE : k, column = AlongK ? k : line % SIDE;
  return boxes[line / SIDE][row][column ^ row % 8 * 4];
}

template <bool HeldAlongK> __device__ void compute(const Tf32Product &p, Shared &shared) {
  float total[TILE / 2] = {};
  Cursor cursor = {p.stages};
  for (int step = 0; step < p.steps; step++, cursor.advance()) {
    auto &stage = shared.ring[cursor.index];
    shared.traffic.await_filled(cursor);
    float held[SIDE / 8][4];
#pragma unroll
    for (int i = 0; i < SIDE / 2; i++)
      held[i / 4][i % 4] =
          read<HeldAlongK>(stage.held, held_line<HeldAlongK>(i % 2), i / 2 * 4 + threadIdx.x % 4);
    pin(total);
    begin_products();
#pragma unroll
    for (int i = 0; i < SIDE / 8; i++)
      multiply_tf32(total, held[i], describe_boxes(stage.shared) + 2 * i);
    commit_products();
    await_products<0>();
    pin(total);
    shared.traffic.release(cursor.index);
  }
#pragma unroll
  for (int i = 0; i < TILE / 2; i++) {
    int down = blockIdx.y * TILE + held_line<HeldAlongK>(i / 2 % 2);
    int across = blockIdx.x * TILE + i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2;
    float *element =
        p.c + blockIdx.z * p.batch_stride + down * p.held.stride + across * p.shared.stride;
    if (down < p.held.lines && across < p.shared.lines)
      store_result(element, total[i], p.alpha, element, p.beta);
  }
}

} // namespace
#endif

template <bool HeldAlongK>
static __global__ void __launch_bounds__(THREADS)
    tf32_product(const __grid_constant__ Tf32Product p) {
#if HOPPER_CODE
  extern __shared__ __align__(1024) unsigned char tf32_memory[];
  Shared &shared = *reinterpret_cast<Shared *>(tf32_memory);
  bool feeds = threadIdx.x == 32 * WARPS;
  if (feeds) prefetch(p.held.map), prefetch(p.shared.map);
  shared.traffic.open(WARPS);
  await_earlier_work();
  if (threadIdx.x / 32 < WARPS) return compute<HeldAlongK>(p, shared);
  Cursor cursor = {p.stages};
  for (int step = 0; feeds && step < p.steps; step++, cursor.advance()) {
    auto &stage = shared.ring[cursor.index];
    Barrier &filled = shared.traffic.claim(cursor, sizeof stage);
    fetch<HeldAlongK>(stage.held, p.held, blockIdx.y, step, filled);
    fetch<true>(stage.shared, p.shared, blockIdx.x, step, filled);
  }
#endif
}

template <bool HeldAlongK>
static cudaError_t launch_tf32(const Tf32Operand &held, const Tf32Operand &shared,
                               const MatmulPlan &plan, const MatmulQueue &queue) {
  constexpr auto kernel = tf32_product<HeldAlongK>;
  dim3 blocks(ceil_div(shared.lines, TILE), ceil_div(held.lines, TILE), plan.batch);
  int steps = ceil_div(plan.k, SIDE), stages = stages_for(steps, MOST_STAGES, blocks, queue);
  TRY_CUDA(allow_shared_bytes<kernel>(queue.ordinal, bytes_with(MOST_STAGES)));
  return launch_early(kernel, {blocks, THREADS, bytes_with(stages)}, queue.stream,
                      {held, shared, static_cast<float *>(plan.c.data), plan.c.batch_stride,
                       static_cast<float>(plan.alpha), static_cast<float>(plan.beta), steps,
                       stages});
}

cudaError_t matmul_tf32(const MatmulPlan *plan, const MatmulQueue *queue) {
  Tf32Operand a = {queue->boxes[0], plan->c.leading, static_cast<int>(plan->m),
                   plan->a.batch_stride != 0};
  Tf32Operand b = {queue->boxes[1], 1, static_cast<int>(plan->n), plan->b.batch_stride != 0};
  if (!plan->b.transposed) return launch_tf32<false>(b, a, *plan, *queue);
  return (plan->a.transposed ? launch_tf32<false> : launch_tf32<true>)(a, b, *plan, *queue);
}
