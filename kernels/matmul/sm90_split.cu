// Large float32 products as three tensor-core products of two float16 parts, from packed copies.
//
// A persistent kernel in clusters of two, with a producer thread and two ping-pong consumer
// warpgroups for each 128×128 tile. It leaves the entries that its guard cannot prove to a last
// kernel, in sm90_wide.cu.
#include "kernels/common/retry.h"
#include "kernels/matmul/long_sum.cuh"
#include "kernels/matmul/sm90_packed.cuh"
#include "kernels/matmul/sm90_step.cuh"
#include "kernels/matmul/sm90_wide.cuh"

constexpr int THREADS = 3 * WARPGROUP, STAGES = 3, FACT_STAGES = 2;

struct SplitProduct {
  PackedOperands packed;
  SteppedEpilogue epilogue;
  Doubts doubts;
  TailSums tails;
  int k;
};

// For the rows and then the columns of a tile, with one chunk's scales.
struct Facts {
  float scales[2][MATMUL_TILE];
  LineFacts lines[2][MATMUL_TILE];
};

constexpr int SHARED_BYTES = STAGES * (4 * STAGE_CELLS * MATMUL_TILE * sizeof(Cell) + 16) +
                             FACT_STAGES * (sizeof(Facts) + 16) +
                             CONSUMER_WARPS * sizeof(FloatStaging);

#if SM90_CODE
namespace {

using Stage = PackedStage<2, MATMUL_TILE>;
using Sums = float[MATMUL_TILE / 2];

struct Shared {
  Stage stages[STAGES];
  Facts facts[FACT_STAGES];
  FloatStaging staging[CONSUMER_WARPS];
  Pipeline<STAGES, 2> pipeline;
  Pipeline<FACT_STAGES> facts_pipeline;
};
static_assert(sizeof(Shared) == SHARED_BYTES);

__device__ int end_of_chunk(int stage, int end) {
  return min((stage / CHUNK_STAGES + 1) * CHUNK_STAGES, end);
}

__device__ void produce(const PackedOperands &packed, const Verdict &verdict, Shared &shared) {
  PipelineState state = {STAGES}, facts_state = {FACT_STAGES};
  for (int number = blockIdx.x / 2; number < packed.scheduler.works; number += gridDim.x / 2) {
    Work work = packed.work(number);
    int a_strip = packed.a_strip(work), b_strip = packed.b_strip(work),
        end = work.first_stage + work.stages;
    for (int stage = work.first_stage; stage < end; stage++, state.advance()) {
      shared.stages[state.index].load(shared.pipeline, state, packed.a.stage_cells(a_strip, stage),
                                      packed.b.stage_cells(b_strip, stage), packed.shares_a,
                                      1 + verdict.a_has_second, 1 + verdict.b_has_second);
      if (stage + 1 < end_of_chunk(stage, end)) continue;

      Facts &facts = shared.facts[facts_state.index];
      Barrier &full = shared.facts_pipeline.acquire(facts_state, sizeof facts);
      auto load = [&](int side, const Packed &operand, int strip) {
        bulk_copy(facts.scales[side],
                  operand.scales + operand.chunk_start(strip, stage / CHUNK_STAGES),
                  sizeof *facts.scales, full);

        bulk_copy(facts.lines[side], operand.line_facts + int64_t{strip} * MATMUL_TILE,
                  sizeof *facts.lines, full);
      };
      load(0, packed.a, a_strip);
      load(1, packed.b, b_strip);
      facts_state.advance();
    }
  }
}

// Which products of parts a stage takes, besides that of the first parts.
enum Terms { A_SECOND = 1, B_SECOND = 2, BOTH_SECONDS = 4 };

// Tensor cores truncate as they add, so the least parts go first, and they sum one stage only.
template <int Chosen>
__device__ void multiply_terms(Sums &sums, const Stage &stage, const PingPong &turn) {
  wgmma_fence();
  if (Chosen & BOTH_SECONDS) stage.multiply<half>(sums, turn.group, 1, 1, false);
  if (Chosen & A_SECOND) stage.multiply<half>(sums, turn.group, 1, 0, Chosen & BOTH_SECONDS);
  if (Chosen & B_SECOND) stage.multiply<half>(sums, turn.group, 0, 1, Chosen & A_SECOND);
  stage.multiply<half>(sums, turn.group, 0, 0, Chosen != 0);
  wgmma_commit();
  turn.pass();
  wgmma_wait<0>();
}

template <int Chosen>
__device__ void sum_stages(Sums &chunk, int stages, const PingPong &turn, Shared &shared,
                           PipelineState &state) {
#pragma unroll 1
  for (; stages > 0; stages--, state.advance()) {
    Sums latest;
    shared.pipeline.wait(state);
    turn.wait();
    pin(latest);
    multiply_terms<Chosen>(latest, shared.stages[state.index], turn);
    pin(latest);
    shared.pipeline.release(state.index);
#pragma unroll
    for (int i = 0; i < MATMUL_TILE / 2; i++) chunk[i] += latest[i];
  }
}

__device__ void sum_chunk(Sums &chunk, int terms, int stages, const PingPong &turn, Shared &shared,
                          PipelineState &state) {
  switch (terms) {
  case 0: return sum_stages<0>(chunk, stages, turn, shared, state);
  case A_SECOND: return sum_stages<A_SECOND>(chunk, stages, turn, shared, state);
  case B_SECOND: return sum_stages<B_SECOND>(chunk, stages, turn, shared, state);
  case A_SECOND | B_SECOND:
    return sum_stages<A_SECOND | B_SECOND>(chunk, stages, turn, shared, state);
  default:
    return sum_stages<A_SECOND | B_SECOND | BOTH_SECONDS>(chunk, stages, turn, shared, state);
  }
}

// Clears the bits of the entries that these partial sums prove.
__device__ void prove(uint64_t &doubts, const Sums &total, const Facts &facts, int warp) {
  if (!__any_sync(ALL_LANES, doubts != 0)) return;
  const LineFacts *rows = facts.lines[0] + 16 * warp;
  uint32_t unproved[2] = {};
#pragma unroll
  for (int i = 0; i < MATMUL_TILE / 2; i++)
    if (!(fabsf(total[i]) >=
          doubt_threshold(rows[accumulator_row(i)], facts.lines[1][accumulator_column(i)])))
      unproved[i / 32] |= 1U << i % 32;
  doubts &= uint64_t{unproved[1]} << 32 | unproved[0];
}

__device__ void unscale(Sums &total, const Facts &facts, int warp) {
#pragma unroll
  for (int i = 0; i < MATMUL_TILE / 2; i++) {
    float root = facts.lines[0][16 * warp + accumulator_row(i)].root_scale *
                 facts.lines[1][accumulator_column(i)].root_scale;
    total[i] = total[i] * root * root;
  }
}

__device__ void report(const Doubts &doubts, uint64_t own, const Work &work, int warp, Corner at) {
  int lane = threadIdx.x % WARP, count = __reduce_add_sync(ALL_LANES, __popcll(own));
  if (count == 0) return;
  int tile = doubts.tile_number(work);
  doubts.masks[tile][warp][lane] = own;
  unsigned long long next = 0;
  if (lane == 0) {
    next = atomicAdd(&doubts.tallies->doubtful_entries, count);
    if (atomicOr(&doubts.warps[tile], 1U << warp) == 0)
      doubts.tiles[atomicAdd(&doubts.tallies->doubtful_tiles, 1)] = {work.matrix, work.row,
                                                                     work.column};
  }
  next = __shfl_sync(ALL_LANES, next, 0);
  if (next + count > static_cast<unsigned>(doubts.capacity)) return;
  for (unsigned lanes; (lanes = __ballot_sync(ALL_LANES, own != 0)) != 0;
       own &= own - 1, next += __popc(lanes)) {
    int i = __ffsll(own) - 1;
    if (own != 0)
      doubts.entries[next + __popc(lanes & ((1U << lane) - 1))] = {
          at.matrix, at.row + accumulator_row(i), at.column + accumulator_column(i)};
  }
}

__device__ void consume(const SplitProduct &p, const Verdict &verdict, Shared &shared) {
  int warp = warp_uniform(threadIdx.x / WARP);
  int terms = verdict.a_has_second * A_SECOND | verdict.b_has_second * B_SECOND;
  terms = warp_uniform(verdict.is_sparse && terms == (A_SECOND | B_SECOND) ? terms | BOTH_SECONDS
                                                                           : terms);
  PingPong turn(warp / 4);
  PipelineState state = {STAGES}, facts_state = {FACT_STAGES};
  auto release_facts = [&] {
    fence_async_proxy(); // or the arrival could overtake the reads
    shared.facts_pipeline.release_thread(facts_state.index);
  };
  alignas(16) Sums carried;
  for (int number = blockIdx.x / 2; number < p.packed.scheduler.works; number += gridDim.x / 2) {
    Sums total = {};
    uint64_t doubts = ~uint64_t{0};
    LongSum<MATMUL_TILE / 2, 16> long_sum(carried);
    Work span = p.packed.scheduler[number];
    for (int stage = span.first_stage, end = stage + span.stages;; facts_state.advance()) {
      Sums chunk = {};
      int stop = end_of_chunk(stage, end);
      if (stop == end)
        p.epilogue.prefetch<MATMUL_TILE / 2>(corner_of<MATMUL_TILE>(p.packed.work(number), warp));
      sum_chunk(chunk, terms, stop - stage, turn, shared, state);
      stage = stop;
      long_sum.before_addition(total);
      shared.facts_pipeline.wait(facts_state);
      const auto &scales = shared.facts[facts_state.index].scales;
#pragma unroll
      for (int i = 0; i < MATMUL_TILE / 2; i++)
        total[i] = fmaf(chunk[i] * scales[0][16 * warp + accumulator_row(i)],
                        scales[1][accumulator_column(i)], total[i]);
      if (stage == end) break;
      prove(doubts, total, shared.facts[facts_state.index], warp);
      release_facts();
    }
    long_sum.finish(total);

    Work work = p.packed.work(number);
    bool finishes = work.row < p.doubts.down && work.column < p.doubts.across &&
                    (work.tail < 0 || p.tails.gather(total, doubts, work.tail, work.split,
                                                     p.packed.scheduler.splits, warp));
    if (finishes) {
      prove(doubts, total, shared.facts[facts_state.index], warp);
      unscale(total, shared.facts[facts_state.index], warp);
    }
    release_facts();
    facts_state.advance();
    if (!finishes) continue;
    Corner at = corner_of<MATMUL_TILE>(work, warp);
    report(p.doubts, doubts, work, warp, at);
    p.epilogue.store_tile(total, at, shared.staging[warp], doubts);
  }
}

} // namespace

static __global__ void __launch_bounds__(THREADS, 1) __cluster_dims__(2)
    split_product(const __grid_constant__ SplitProduct p) {
  extern __shared__ __align__(1024) unsigned char split_memory[];
  Shared &shared = *reinterpret_cast<Shared *>(split_memory);
  shared.pipeline.initialize(1, CONSUMER_WARPS);
  shared.facts_pipeline.initialize(1, 2 * WARPGROUP);
  synchronize_cluster();
  grid_dependency_wait();
  Verdict verdict = p.doubts.verdict(p.k);
  if (warp_uniform(verdict.wants_three_parts)) return;
  if (threadIdx.x / WARP < CONSUMER_WARPS) {
    increase_registers<232>();
    consume(p, verdict, shared);
  } else {
    decrease_registers<40>();
    if (threadIdx.x == WARP * CONSUMER_WARPS) produce(p.packed, verdict, shared);
  }
  synchronize_cluster(); // no block may leave while the other can still signal it
}
#else
static __global__ void split_product(const __grid_constant__ SplitProduct) {}
#endif

namespace {

// An entry's operands come in sectors of 32 bytes, of which a strided line uses 4. The whole GPU
// reads some 2.5 MB in the time of a stage.
float entry_time(const MatmulPlan &plan) {
  return static_cast<float>(plan.k + 256) *
         ((plan.a.transposed ? 32.F : 4.F) + (plan.b.transposed ? 4.F : 32.F)) / 2.5e6F;
}

constexpr int MOST_LISTED = 128; // entries for each tile; no more could be redone in time

Packed take_operand(Arena &arena, const MatmulPlan &plan, int side) {
  MatmulLines lines = matmul_lines(&plan, side);
  void *shared = plan.packings[side].data;
  Packed packed = shared ? shared_packing(shared, lines) : arena.take_packed(lines, MATMUL_TILE, 2);
  arena.take(packed.scales, packed.all_lines() * packed.chunks);
  arena.take(packed.line_facts, packed.all_lines());
  return packed;
}

struct Scratch {
  SplitProduct product;
  Scheduler repairs;
  TailSums repair_tails;
  int zeroed_words;
  size_t bytes;

  Scratch(const MatmulPlan &plan, void *start, int multiprocessors)
      : product{{}, SteppedEpilogue::of(plan), {}, {}, static_cast<int>(plan.k)},
        repairs(repair_scheduler(plan, multiprocessors)) {
    Arena arena = {start};
    Doubts &doubts = product.doubts;
    arena.take(doubts.tallies, 1);
    arena.take(product.tails.arrivals, multiprocessors * CONSUMER_WARPS);
    arena.take(repair_tails.arrivals, multiprocessors * CONSUMER_WARPS);
    doubts.down = ceil_div(plan.m, MATMUL_TILE), doubts.across = ceil_div(plan.n, MATMUL_TILE);
    int64_t tiles = plan.batch * doubts.down * doubts.across;
    arena.take(doubts.warps, tiles);
    zeroed_words = arena.taken / 4;

    PackedOperands &packed = product.packed;
    doubts.b_census = !matmul_is_gram(&plan);
    packed.a = take_operand(arena, plan, 0);
    packed.b = doubts.b_census ? take_operand(arena, plan, 1) : packed.a;
    packed.schedule(plan.batch, multiprocessors, true);
    arena.take(product.tails.partials,
               std::max({2 * (packed.scheduler.works - packed.scheduler.whole),
                         repairs.works - repairs.whole, multiprocessors}));
    repair_tails.partials = product.tails.partials;

    doubts.entry_time = entry_time(plan);
    doubts.capacity = tiles * MOST_LISTED;
    arena.take(doubts.entries, doubts.capacity);
    arena.take(doubts.tiles, tiles);
    arena.take(doubts.masks, tiles);
    bytes = arena.taken;
  }
};

} // namespace

cudaError_t matmul_split(const MatmulPlan *plan, const MatmulQueue *queue) {
  Scratch scratch(*plan, queue->scratch, queue->multiprocessors);
  const SplitProduct &p = scratch.product;
  TRY_CUDA(pack_split(*plan, p.packed, p.doubts.tallies, scratch.zeroed_words, *queue));
  TRY_CUDA(allow_shared_bytes<split_product>(queue->ordinal, SHARED_BYTES));
  TRY_CUDA(launch_dependent(split_product,
                            {p.packed.blocks(queue->multiprocessors), THREADS, SHARED_BYTES},
                            queue->stream, p));
  cudaError_t error =
      repair_product(*plan, p.doubts, scratch.repairs, scratch.repair_tails, *queue);
  return matmul_updates(plan) ? without_retry(error) : error;
}

size_t matmul_split_scratch_bytes(const MatmulPlan *plan, int multiprocessors) {
  return Scratch(*plan, nullptr, multiprocessors).bytes;
}
