// Small products of aligned float32 matrices at tf32's precision, read where they lie.
//
// Each block makes one tile of c, as in sm90_direct.cu. But `wgmma` reads tf32 from shared memory
// only along k. So one operand must lie that way, and the other goes through registers; where the
// first is a, the tile is made as its transpose.
#include <algorithm>

#include "kernels/matmul/epilogue.cuh"
#include "kernels/matmul/operand.cuh"
#include "kernels/matmul/sm90_pipeline.cuh"

constexpr int BOX_WIDTH = MATMUL_BOX_ROW_BYTES / sizeof(float), DEPTH = 2 * BOX_WIDTH;
constexpr int HELD_LINES = MATMUL_BOX_ROWS, SHARED_LINES = 2 * MATMUL_BOX_ROWS;
constexpr int WARPS = 4, THREADS = 32 * WARPS + 32, MOST_STAGES = 4;

struct Tf32Operand {
  CUtensorMap map;
  int lines;
  bool is_batch;
};

struct Tf32Product {
  Tf32Operand held, shared; // the one that goes through registers, and the other
  Epilogue<float> epilogue; // whose rows are the held lines
  int steps, stages;
};

// The stages come after their barriers, since there may be fewer.
__host__ __device__ constexpr size_t bytes_with(int stages) {
  return 1024 + stages * (HELD_LINES + SHARED_LINES) * DEPTH * sizeof(float);
}

#if SM90_CODE
namespace {

using Box = float[MATMUL_BOX_ROWS][BOX_WIDTH];

struct Shared {
  Pipeline<MOST_STAGES> pipeline;
  struct alignas(1024) {
    Box held[2], shared[2][2]; // the first index runs along memory
  } stages[MOST_STAGES];
};
static_assert(sizeof(Shared) == bytes_with(MOST_STAGES));

template <bool HeldAlongK> __device__ void produce(const Tf32Product &p, Shared &shared) {
  int held_matrix = p.held.is_batch ? blockIdx.z : 0;
  int shared_matrix = p.shared.is_batch ? blockIdx.z : 0;
  PipelineState state = {p.stages};
  for (int k = 0; k < p.steps * DEPTH; k += DEPTH, state.advance()) {
    auto &stage = shared.stages[state.index];
    Barrier &full = shared.pipeline.acquire(state, sizeof stage);
#pragma unroll
    for (int half = 0, along = 0; half < 2; half++, along += BOX_WIDTH) {
      tma_load<HeldAlongK>(stage.held[half], p.held.map, held_matrix,
                           blockIdx.y * HELD_LINES + (HeldAlongK ? 0 : along),
                           k + (HeldAlongK ? along : 0), full);
#pragma unroll
      for (int i = 0; i < 2; i++)
        tma_load<true>(stage.shared[half][i], p.shared.map, shared_matrix,
                       blockIdx.x * SHARED_LINES + i * MATMUL_BOX_ROWS, k + along, full);
    }
  }
}

// The held line that makes this thread's upper or lower row of sums. The order keeps a warp's reads
// in different banks.
template <bool AlongK> __device__ int held_line(int lower) {
  int warp = threadIdx.x / 32, quad = threadIdx.x % 32 / 4;
  return AlongK ? 16 * warp + 8 * lower + quad
                : warp / 2 * 32 + quad / 4 * 16 + warp % 2 * 8 + 4 * lower + quad % 4;
}

template <bool AlongK> __device__ float read(const Box (&boxes)[2], int line, int k) {
  int row = AlongK ? line : k, along = AlongK ? k : line;
  return boxes[along / BOX_WIDTH][row][along % BOX_WIDTH ^ row % 8 * 4];
}

template <bool HeldAlongK> __device__ void consume(const Tf32Product &p, Shared &shared) {
  float total[SHARED_LINES / 2] = {}, held[2][BOX_WIDTH / 8][4];
  PipelineState state = {p.stages};
  // One half of a stage is read while the other is multiplied.
  accumulate_stages<2>(total, p.steps, shared.pipeline, state, [&](int half) {
    auto &stage = shared.stages[state.index];
#pragma unroll
    for (int i = 0; i < BOX_WIDTH / 2; i++)
      held[half][i / 4][i % 4] = read<HeldAlongK>(stage.held, held_line<HeldAlongK>(i % 2),
                                                  half * BOX_WIDTH + i / 2 * 4 + threadIdx.x % 4);
    wgmma_fence();
#pragma unroll
    for (int i = 0; i < BOX_WIDTH / 8; i++)
      wgmma_tf32(total, held[half][i], describe_boxes(stage.shared[half]) + 2 * i);
    wgmma_commit();
  });
#pragma unroll
  for (int i = 0; i < SHARED_LINES / 2; i++) {
    int down = blockIdx.y * HELD_LINES + held_line<HeldAlongK>(i / 2 % 2);
    int across = blockIdx.x * SHARED_LINES + i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2;
    if (down < p.held.lines && across < p.shared.lines)
      p.epilogue.store(blockIdx.z, down, across, total[i]);
  }
}

} // namespace
#endif

template <bool HeldAlongK>
static __global__ void __launch_bounds__(THREADS)
    tf32_product(const __grid_constant__ Tf32Product p) {
#if SM90_CODE
  extern __shared__ __align__(1024) unsigned char tf32_memory[];
  Shared &shared = *reinterpret_cast<Shared *>(tf32_memory);
  bool produces = threadIdx.x == 32 * WARPS;
  if (produces) prefetch(p.held.map), prefetch(p.shared.map);
  shared.pipeline.initialize(1, WARPS);
  __syncthreads();
  grid_dependency_wait();
  if (threadIdx.x / 32 < WARPS)
    consume<HeldAlongK>(p, shared);
  else if (produces)
    produce<HeldAlongK>(p, shared);
#endif
}

template <bool HeldAlongK>
static cudaError_t launch_tf32(const Tf32Operand &held, const Tf32Operand &shared,
                               const Epilogue<float> &epilogue, const MatmulPlan &plan,
                               const MatmulQueue &queue) {
  constexpr auto kernel = tf32_product<HeldAlongK>;
  dim3 blocks(ceil_div(shared.lines, SHARED_LINES), ceil_div(held.lines, HELD_LINES), plan.batch);
  int steps = ceil_div(plan.k, DEPTH), stages = std::min(steps, MOST_STAGES);
  TRY_CUDA(allow_shared_bytes<kernel>(queue.ordinal, bytes_with(MOST_STAGES)));
  return launch_dependent(kernel, {blocks, THREADS, bytes_with(stages)}, queue.stream,
                          {held, shared, epilogue, steps, stages});
}

cudaError_t matmul_tf32(const MatmulPlan *plan, const MatmulQueue *queue) {
  Tf32Operand a = {queue->tma[0], static_cast<int>(plan->m), plan->a.batch_stride != 0};
  Tf32Operand b = {queue->tma[1], static_cast<int>(plan->n), plan->b.batch_stride != 0};
  auto epilogue = Epilogue<float>::of(*plan);
  if (!plan->b.transposed) return launch_tf32<false>(b, a, epilogue.transposed(), *plan, *queue);
  return (plan->a.transposed ? launch_tf32<false> : launch_tf32<true>)(a, b, epilogue, *plan,
                                                                       *queue);
}
