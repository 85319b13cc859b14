// Small products of aligned 16-bit matrices, which TMA reads where they lie.
//
// Each block makes one 64×64 tile of c, with a producer thread and a consumer warpgroup.
#include <algorithm>

#include "kernels/matmul/sm90_epilogue.cuh"
#include "kernels/matmul/sm90_pipeline.cuh"

constexpr int SIDE = MATMUL_BOX_ROWS, BOX_BYTES = SIDE * MATMUL_BOX_ROW_BYTES;
constexpr int WARPS = 4, THREADS = WARP * WARPS + WARP, MOST_STAGES = 12;

// The stages come last, since there may be fewer.
__host__ __device__ constexpr size_t bytes_with(int stages) {
  return ceil_div(WARPS * sizeof(NarrowStaging<SIDE>) + 2 * MOST_STAGES * 8, 1024) * 1024 +
         stages * 2 * BOX_BYTES;
}

template <typename Stored> struct DirectProduct {
  CUtensorMap a, b;
  TileEpilogue<Stored> epilogue;
  int steps, stages;
  bool a_is_batch, b_is_batch;
};

#if SM90_CODE
namespace {

struct Shared {
  NarrowStaging<SIDE> staging[WARPS];
  Pipeline<MOST_STAGES> pipeline;
  struct alignas(1024) {
    unsigned char a[BOX_BYTES], b[BOX_BYTES];
  } stages[MOST_STAGES];
};
static_assert(sizeof(Shared) == bytes_with(MOST_STAGES));

template <bool AAlongK, bool BAlongK, typename Stored>
__device__ void produce(const DirectProduct<Stored> &p, Shared &shared) {
  int a_matrix = p.a_is_batch ? blockIdx.z : 0, b_matrix = p.b_is_batch ? blockIdx.z : 0;
  PipelineState state = {p.stages};
  for (int step = 0; step < p.steps; step++, state.advance()) {
    auto &stage = shared.stages[state.index];
    Barrier &full = shared.pipeline.acquire(state, sizeof stage);
    tma_load<AAlongK>(stage.a, p.a, a_matrix, blockIdx.y * SIDE, step * SIDE, full);
    tma_load<BAlongK>(stage.b, p.b, b_matrix, blockIdx.x * SIDE, step * SIDE, full);
  }
}

template <bool AAlongK, bool BAlongK, typename Stored>
__device__ void consume(const DirectProduct<Stored> &p, Shared &shared) {
  // 16 steps of k are 32 bytes along a box's row, or 16 of its rows; descriptors count 16 bytes.
  constexpr int a_advance = AAlongK ? 2 : 128, b_advance = BAlongK ? 2 : 128;
  int warp = warp_uniform(threadIdx.x / WARP);
  float total[SIDE / 2] = {};
  PipelineState state = {p.stages};
  accumulate_stages(total, p.steps, shared.pipeline, state, [&](int) {
    auto &stage = shared.stages[state.index];
    uint64_t a = describe_boxes(stage.a), b = describe_boxes(stage.b);
    wgmma_fence();
#pragma unroll
    for (int i = 0; i < SIDE / 16; i++)
      wgmma<Stored, AAlongK, BAlongK>(total, a + i * a_advance, b + i * b_advance, true);
    wgmma_commit();
  });
  p.epilogue.store_tile(total, Corner(blockIdx.z, blockIdx.y * SIDE + 16 * warp, blockIdx.x * SIDE),
                        shared.staging[warp]);
}

} // namespace
#endif

template <typename Stored, bool AAlongK, bool BAlongK>
static __global__ void __launch_bounds__(THREADS)
    direct_product(const __grid_constant__ DirectProduct<Stored> p) {
#if SM90_CODE
  extern __shared__ __align__(1024) unsigned char direct_memory[];
  auto &shared = *reinterpret_cast<Shared *>(direct_memory);
  bool produces = threadIdx.x == WARP * WARPS;
  if (produces) prefetch(p.a), prefetch(p.b);
  shared.pipeline.initialize(1, WARPS);
  __syncthreads();
  grid_dependency_wait();
  if (threadIdx.x / WARP < WARPS)
    consume<AAlongK, BAlongK>(p, shared);
  else if (produces)
    produce<AAlongK, BAlongK>(p, shared);
#endif
}

template <typename Stored, bool AAlongK, bool BAlongK>
static cudaError_t launch_direct(const MatmulPlan &plan, const MatmulQueue &queue) {
  constexpr auto kernel = direct_product<Stored, AAlongK, BAlongK>;
  dim3 blocks(ceil_div(plan.n, SIDE), ceil_div(plan.m, SIDE), plan.batch);
  // Fewer stages let several blocks share a multiprocessor.
  bool crowded = int64_t{blocks.x} * blocks.y * blocks.z > queue.multiprocessors;
  int steps = ceil_div(plan.k, SIDE), stages = std::min(steps, crowded ? 4 : MOST_STAGES);
  TRY_CUDA(allow_shared_bytes<kernel>(queue.ordinal, bytes_with(MOST_STAGES)));
  return launch_dependent(kernel, {blocks, THREADS, bytes_with(stages)}, queue.stream,
                          {queue.tma[0], queue.tma[1], TileEpilogue<Stored>::of(plan), steps,
                           stages, plan.a.batch_stride != 0, plan.b.batch_stride != 0});
}

template <typename Stored>
static cudaError_t launch_layout(const MatmulPlan &plan, const MatmulQueue &queue) {
  static constexpr decltype(&launch_direct<Stored, true, true>) launchers[2][2] = {
      {launch_direct<Stored, true, false>, launch_direct<Stored, true, true>},
      {launch_direct<Stored, false, false>, launch_direct<Stored, false, true>}};
  return launchers[plan.a.transposed][plan.b.transposed](plan, queue);
}

cudaError_t matmul_direct(const MatmulPlan *plan, const MatmulQueue *queue) {
  return plan->dtype == DTYPE_FLOAT16 ? launch_layout<half>(*plan, *queue)
                                      : launch_layout<nv_bfloat16>(*plan, *queue);
}
