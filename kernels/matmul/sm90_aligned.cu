// Large products of 16-bit matrices whose rows are not aligned, from packed copies.
//
// A persistent kernel in clusters of two, with a producer thread and two consumer warpgroups for
// each 128×256 tile.
#include "kernels/matmul/sm90_epilogue.cuh"
#include "kernels/matmul/sm90_packed.cuh"

constexpr int THREADS = 3 * WARPGROUP, COLUMNS = 256, STAGES = 4;
constexpr int SHARED_BYTES = STAGES * (STAGE_CELLS * (MATMUL_TILE + COLUMNS) * sizeof(Cell) + 16) +
                             CONSUMER_WARPS * sizeof(NarrowStaging<COLUMNS>);

template <typename Result> struct AlignedProduct {
  PackedOperands packed;
  TileEpilogue<Result> epilogue;
};

#if SM90_CODE
namespace {

union Staging {
  NarrowStaging<COLUMNS> narrow;
  FloatStaging floats;
};

struct Shared {
  PackedStage<1, COLUMNS> stages[STAGES];
  Staging staging[CONSUMER_WARPS];
  Pipeline<STAGES, 2> pipeline;
};
static_assert(sizeof(Shared) == SHARED_BYTES);

__device__ void produce(const PackedOperands &packed, Shared &shared) {
  PipelineState state = {STAGES};
  for (int number = blockIdx.x / 2; number < packed.scheduler.works; number += gridDim.x / 2) {
    Work work = packed.work(number);
    int a_strip = packed.a_strip(work), b_strip = packed.b_strip(work);
    for (int stage = 0; stage < work.stages; stage++, state.advance())
      shared.stages[state.index].load(shared.pipeline, state, packed.a.stage_cells(a_strip, stage),
                                      packed.b.stage_cells(b_strip, stage), packed.shares_a);
  }
}

template <typename Stored, typename Result>
__device__ void consume(const AlignedProduct<Result> &p, Shared &shared) {
  int warp = warp_uniform(threadIdx.x / WARP);
  PipelineState state = {STAGES};
  for (int number = blockIdx.x / 2; number < p.packed.scheduler.works; number += gridDim.x / 2) {
    Work work = p.packed.work(number);
    float total[COLUMNS / 2] = {};
    accumulate_stages(total, work.stages, shared.pipeline, state, [&](int) {
      wgmma_fence();
      shared.stages[state.index].template multiply<Stored>(total, warp / 4, 0, 0, true);
      wgmma_commit();
    });
    Corner at = corner_of<COLUMNS>(work, warp);
    if constexpr (sizeof(Result) == 2)
      p.epilogue.store_tile(total, at, shared.staging[warp].narrow);
    else
      p.epilogue.store_tile(total, at, shared.staging[warp].floats);
  }
}

} // namespace

template <typename Stored, typename Result>
static __global__ void __launch_bounds__(THREADS, 1) __cluster_dims__(2)
    aligned_product(const __grid_constant__ AlignedProduct<Result> p) {
  extern __shared__ __align__(1024) unsigned char aligned_memory[];
  Shared &shared = *reinterpret_cast<Shared *>(aligned_memory);
  shared.pipeline.initialize(1, CONSUMER_WARPS);
  synchronize_cluster();
  grid_dependency_wait();
  if (threadIdx.x / WARP < CONSUMER_WARPS) {
    increase_registers<232>();
    consume<Stored>(p, shared);
  } else {
    decrease_registers<40>();
    if (threadIdx.x == WARP * CONSUMER_WARPS) produce(p.packed, shared);
  }
  synchronize_cluster(); // no block may leave while the other can still signal it
}
#else
// Its launch bound tells `matmul_sm90_is_built` that this is not the real one.
template <typename Stored, typename Result>
static __global__ void __launch_bounds__(1)
    aligned_product(const __grid_constant__ AlignedProduct<Result>) {}
#endif

static PackedOperands lay_out(const MatmulPlan &plan, Arena &arena) {
  return {arena.take_packed(matmul_lines(&plan, 0), MATMUL_TILE, 1),
          arena.take_packed(matmul_lines(&plan, 1), COLUMNS, 1)};
}

template <typename Stored, typename Result>
static cudaError_t launch_aligned(const MatmulPlan &plan, const MatmulQueue &queue) {
  Arena arena = {queue.scratch};
  PackedOperands packed = lay_out(plan, arena);
  packed.schedule(plan.batch, queue.multiprocessors, false);
  TRY_CUDA(pack_aligned(plan, packed, queue));
  TRY_CUDA(allow_shared_bytes<aligned_product<Stored, Result>>(queue.ordinal, SHARED_BYTES));
  return launch_dependent(aligned_product<Stored, Result>,
                          {packed.blocks(queue.multiprocessors), THREADS, SHARED_BYTES},
                          queue.stream, {packed, TileEpilogue<Result>::of(plan)});
}

cudaError_t matmul_aligned(const MatmulPlan *plan, const MatmulQueue *queue) {
  static constexpr decltype(&launch_aligned<half, half>) launchers[2][2] = {
      {launch_aligned<nv_bfloat16, nv_bfloat16>, launch_aligned<nv_bfloat16, float>},
      {launch_aligned<half, half>, launch_aligned<half, float>}};
  return launchers[plan->dtype == DTYPE_FLOAT16][plan->widens](*plan, *queue);
}

size_t matmul_aligned_scratch_bytes(const MatmulPlan *plan) {
  Arena arena = {nullptr};
  lay_out(*plan, arena);
  return arena.taken;
}

cudaError_t matmul_sm90_is_built(bool *is_built) {
  cudaFuncAttributes attributes = {};
  TRY_CUDA(cudaFuncGetAttributes(&attributes, aligned_product<half, half>));
  *is_built = attributes.maxThreadsPerBlock >= THREADS;
  return cudaSuccess;
}
