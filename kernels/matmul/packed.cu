// The product of packed operands on Hopper's tensor cores.
//
// Blocks stay resident and walk over the tiles of c in pairs, which share the loading of one
// operand. In each block one thread feeds a ring of stages by bulk copies, and two warpgroups
// multiply, each 64 rows of the tile.
#include <algorithm>

#include "kernels/common/retry.h"
#include "kernels/matmul/packed.cuh"
#include "kernels/matmul/store.cuh"
#if HOPPER_CODE
#include "kernels/matmul/ring.cuh"
#endif

constexpr int THREADS = 3 * 128, MULTIPLYING_WARPS = 8, RING_BYTES = 192 << 10, MOST_STAGES = 4;

struct PackedProduct {
  PackedOperands packed;
  Output c;
  bool pairs_share_a; // a pair's tiles lie side by side, not one above the other
  int pairs_down, pairs_across, pairs;
  int sections, section_cells;
};

using WideTray = Tray<512>;
constexpr int SHARED_BYTES =
    RING_BYTES + MULTIPLYING_WARPS * sizeof(WideTray) + 2 * MOST_STAGES * 8;

#if HOPPER_CODE
namespace {

struct Shared {
  Cell ring[RING_BYTES / sizeof(Cell)];
  WideTray trays[MULTIPLYING_WARPS];
  Traffic<MOST_STAGES, 2> traffic;
};
static_assert(sizeof(Shared) == SHARED_BYTES);

template <typename Recipe> struct Stage {
  static constexpr int depth = Recipe::parts == 3 ? 4 : 8; // in cells
  Cell a[depth][Recipe::parts][TILE_ROWS];
  Cell b[depth][Recipe::parts][Recipe::tile_columns];
};

template <typename Recipe> __device__ Cursor first_stage() {
  return {RING_BYTES / sizeof(Stage<Recipe>)};
}

template <typename Recipe>
__device__ Stage<Recipe> &stage_at(Shared &shared, const Cursor &cursor) {
  return reinterpret_cast<Stage<Recipe> *>(shared.ring)[cursor.index];
}

struct Tile {
  int result, row, column; // which matrix of c, and where in it, counted in tiles
  int a_strip, b_strip;
  int first_cell, cells;

  // Pairs are numbered down bands of rows, so that those in progress share their strips in L2.
  __device__ Tile(const PackedProduct &p, int pair) {
    int band_height = p.pairs_share_a ? 16 : 8, band_pairs = band_height * p.pairs_across;
    int place = pair % (p.pairs_down * p.pairs_across), top = place / band_pairs * band_height;
    int height = min(band_height, p.pairs_down - top);
    result = pair / (p.pairs_down * p.pairs_across);
    first_cell = result % p.sections * p.section_cells;
    cells = min(p.section_cells, p.packed.a.depth - first_cell);
    int matrix = result / p.sections;
    row = top + place % band_pairs % height;
    column = place % band_pairs / height;
    int half = blockIdx.x % 2;
    row = p.pairs_share_a ? row : 2 * row + half;
    column = p.pairs_share_a ? 2 * column + half : column;
    // The partner of an odd last tile repeats its work, and stores nothing.
    a_strip = p.packed.a.strip_number(matrix, min(row, p.packed.a.strips - 1));
    b_strip = p.packed.b.strip_number(matrix, min(column, p.packed.b.strips - 1));
  }
};

template <int Cells>
__device__ void fetch(Cell *to, const Cell *from, bool is_shared, Barrier &filled) {
  int offset = blockIdx.x % 2 * (Cells / 2);
  if (is_shared)
    bulk_copy_to_pair(to + offset, from + offset, Cells / 2 * sizeof(Cell), filled);
  else
    bulk_copy(to, from, Cells * sizeof(Cell), filled);
}

template <typename Recipe> __device__ void feed(const PackedProduct &p, Shared &shared) {
  constexpr int a_cells = sizeof(Stage<Recipe>::a) / sizeof(Cell);
  constexpr int b_cells = sizeof(Stage<Recipe>::b) / sizeof(Cell);
  Cursor cursor = first_stage<Recipe>();
  for (int pair = blockIdx.x / 2; pair < p.pairs; pair += gridDim.x / 2) {
    Tile tile(p, pair);
    const Cell *a = p.packed.a.strip_cells(tile.a_strip, Recipe::parts);
    const Cell *b = p.packed.b.strip_cells(tile.b_strip, Recipe::parts);
    a += int64_t{tile.first_cell} * Recipe::parts * TILE_ROWS;
    b += int64_t{tile.first_cell} * Recipe::parts * Recipe::tile_columns;
    for (int cell = 0; cell < tile.cells; cell += Stage<Recipe>::depth) {
      Stage<Recipe> &stage = stage_at<Recipe>(shared, cursor);
      Barrier &filled = shared.traffic.claim(cursor, sizeof stage);
      fetch<a_cells>(**stage.a, a, p.pairs_share_a, filled);
      fetch<b_cells>(**stage.b, b, !p.pairs_share_a, filled);
      a += a_cells, b += b_cells;
      cursor.advance();
    }
  }
}

template <typename Recipe> using Sums = float[Recipe::tile_columns / 2];

// Starts the products of one stage. Tensor cores truncate as they add, so the least parts go first;
// the product of two second parts lies below float32's precision, and is left out.
template <typename Recipe>
__device__ void multiply_stage(Sums<Recipe> &sums, const Stage<Recipe> &stage, int group,
                               bool adds) {
  constexpr int parts = Recipe::parts, a_stride = parts * TILE_ROWS, columns = Recipe::tile_columns;
  uint64_t a = describe_cells(cell_number(&stage.a[0][0][64 * group]), a_stride);
  uint64_t b = describe_cells(cell_number(stage.b), parts * columns);
  begin_products();
#pragma unroll
  for (int order = parts - 1; order >= 0; order--)
#pragma unroll
    for (int cell = 0; cell < stage.depth; cell += 2)
#pragma unroll
      for (int part = 0; part <= order; part++, adds = true)
        multiply<typename Recipe::Part>(sums, a + cell * a_stride + part * TILE_ROWS,
                                        b + (cell * parts + order - part) * columns, adds);
  commit_products();
}

// Three parts are for data in which one term may dwarf the rest, and every term that shares a sum
// with that one is truncated. So a sum takes one cell, which is half of an instruction's depth; the
// other half takes another pair of its parts.
__device__ void multiply_cell(Sums<ThreeParts> &sums, const Stage<ThreeParts> &stage, int cell,
                              int group, bool adds) {
  constexpr int next = TILE_ROWS; // from one part to the next
  static_assert(ThreeParts::tile_columns == TILE_ROWS);
  uint32_t a = cell_number(&stage.a[cell][0][64 * group]), b = cell_number(stage.b[cell]);
  begin_products();
  // a0·(b1 + b2), then (a1 + a2)·b0, then a0·b0 + a1·b1.
  multiply<nv_bfloat16>(sums, describe_cells(a, 0), describe_cells(b + next, next), adds);
  multiply<nv_bfloat16>(sums, describe_cells(a + next, next), describe_cells(b, 0), true);
  multiply<nv_bfloat16>(sums, describe_cells(a, next), describe_cells(b, next), true);
  commit_products();
}

// Moves `run` into `total`, and leaves in `run` what rounding kept out. There are spare registers
// for the first `Spare` new totals; the others are added again in place, which beats moving them.
template <int Spare, int Count> __device__ void settle(float (&total)[Count], float (&run)[Count]) {
#pragma unroll
  for (int i = 0; i < Count; i++) {
    float sum = total[i] + run[i], taken = sum - total[i];
    run[i] -= taken;
    total[i] = i < Spare ? sum : total[i] + taken;
  }
}

template <int Count> __device__ void add(float (&run)[Count], const float (&latest)[Count]) {
#pragma unroll
  for (int i = 0; i < Count; i++) run[i] += latest[i];
}

// Two parts: the tensor cores sum one stage at a time, so that their truncation stays small. Stages
// are added into runs, and runs into the total. One group adds while the other multiplies.
__device__ void sum_two_parts(Sums<TwoParts> &total, int stages, int group, Shared &shared,
                              Cursor &cursor) {
  constexpr int stages_per_run = 8;
  Sums<TwoParts> run = {}, latest;
#pragma unroll 1
  for (int left = stages; left > 0; left -= stages_per_run) {
#pragma unroll 1
    for (int stage = min(left, stages_per_run); stage > 0; stage--, cursor.advance()) {
      shared.traffic.await_filled(cursor);
      await_turn(group);
      pin(latest);
      multiply_stage(latest, stage_at<TwoParts>(shared, cursor), group, false);
      give_turn(1 - group);
      await_products<0>();
      pin(latest);
      shared.traffic.release(cursor.index);
      add(run, latest);
    }
    settle<0>(total, run);
  }
}

// Three parts: a run is only two cells long, since each plain addition may cost a rounding of the
// whole sum. One run is settled while the next one's first cell is multiplied.
__device__ void sum_three_parts(Sums<ThreeParts> &total, int stages, int group, Shared &shared,
                                Cursor &cursor) {
  Sums<ThreeParts> run = {}, latest;
#pragma unroll 1
  for (int left = stages; left > 0; left--, cursor.advance()) {
    const Stage<ThreeParts> &stage = stage_at<ThreeParts>(shared, cursor);
    shared.traffic.await_filled(cursor);
#pragma unroll
    for (int cell = 0; cell < stage.depth; cell += 2) {
      pin(latest);
      multiply_cell(latest, stage, cell, group, false);
      pin(run);
      settle<40>(total, run);
      pin(run);
      multiply_cell(run, stage, cell + 1, group, true);
      await_products<0>();
      pin(run), pin(latest);
      if (cell + 2 == stage.depth) shared.traffic.release(cursor.index);
      add(run, latest);
    }
  }
  add(total, run);
}

template <typename Recipe>
__device__ void finish(Sums<Recipe> &total, const PackedProduct &p, const Tile &tile, int warp,
                       WideTray &tray) {
  auto out = p.c.rows<typename Recipe::Stored, Recipe::tile_columns>(
      tile.result, tile.row * TILE_ROWS + 16 * warp, tile.column * Recipe::tile_columns);
  if (out.is_empty()) return;
  if constexpr (Recipe::parts > 1)
    unscale<Recipe>(total, p.packed.a.exponents + tile.a_strip * TILE_ROWS + 16 * warp,
                    p.packed.b.exponents + tile.b_strip * Recipe::tile_columns);
  store(total, p.c, out, tray);
}

template <typename Recipe> __device__ void compute(const PackedProduct &p, Shared &shared) {
  // The shuffle tells the compiler that the whole warp agrees.
  int warp = __shfl_sync(ALL_LANES, threadIdx.x / 32, 0), group = warp / 4;
  constexpr bool takes_turns = Recipe::parts == 2;
  Cursor cursor = first_stage<Recipe>();
  if (takes_turns && group == 1) give_turn(0);
  for (int pair = blockIdx.x / 2; pair < p.pairs; pair += gridDim.x / 2) {
    Tile tile(p, pair);
    int stages = tile.cells / Stage<Recipe>::depth;
    Sums<Recipe> total = {};
    if constexpr (Recipe::parts == 3)
      sum_three_parts(total, stages, group, shared, cursor);
    else if constexpr (Recipe::parts == 2)
      sum_two_parts(total, stages, group, shared, cursor);
    else
      sum_whole(total, stages, shared.traffic, cursor,
                [&](int) { multiply_stage(total, stage_at<Recipe>(shared, cursor), group, true); });
    finish<Recipe>(total, p, tile, warp, shared.trays[warp]);
  }
  if (takes_turns && group == 0) await_turn(0);
}

// Calls `use` with the recipe that the operands were packed by, if there is one.
template <typename Stored, typename Use>
__device__ void with_recipe(const PackedProduct &p, Use use) {
  if constexpr (std::is_same_v<Stored, float>) {
    Method method = static_cast<Method>(__shfl_sync(ALL_LANES, p.packed.verdict->method, 0));
    if (method == TWO_FLOAT16_PARTS) use(TwoParts{});
    if (method == THREE_BFLOAT16_PARTS) use(ThreeParts{});
  } else {
    use(Recipe<Stored, Stored, 1>{});
  }
}

} // namespace

template <typename Stored>
static __global__ void __launch_bounds__(THREADS, 1) __cluster_dims__(2)
    packed_product(const __grid_constant__ PackedProduct p) {
  extern __shared__ __align__(1024) unsigned char packed_memory[];
  Shared &shared = *reinterpret_cast<Shared *>(packed_memory);
  shared.traffic.open(MULTIPLYING_WARPS);
  grid_dependency_wait();
  if (threadIdx.x / 32 < MULTIPLYING_WARPS) {
    claim_registers<240>();
    with_recipe<Stored>(p, [&](auto recipe) { compute<decltype(recipe)>(p, shared); });
  } else {
    give_up_registers<24>();
    with_recipe<Stored>(p, [&](auto recipe) {
      if (threadIdx.x == 32 * MULTIPLYING_WARPS) feed<decltype(recipe)>(p, shared);
    });
  }
  shared.traffic.close();
}
#else
// Its launch bound tells `matmul_packed_is_built` that this is not the real one.
template <typename Stored>
static __global__ void __launch_bounds__(1) packed_product(const __grid_constant__ PackedProduct) {}
#endif

static int cells_in(int64_t k) {
  return ceil_div(k, DEPTH_MULTIPLE) * (DEPTH_MULTIPLE / CELL_DEPTH);
}

// Shares out the scratch that begins at `start`, and returns the bytes taken.
static size_t lay_out(const MatmulPlan &plan, void *start, PackedOperands &packed) {
  bool is_split = plan.dtype == DTYPE_FLOAT32;
  size_t taken = 0;
  auto take = [&](auto *&pointer, int64_t count) {
    pointer = reinterpret_cast<std::remove_reference_t<decltype(pointer)>>(
        reinterpret_cast<uintptr_t>(start) + taken);
    taken += ceil_div(count * sizeof *pointer, 256) * 256;
  };
  auto place = [&](Packed &operand, const Matrix &matrix, int64_t lines, int strip_lines) {
    operand.strip_lines = strip_lines;
    operand.strips = ceil_div(lines, strip_lines);
    operand.matrices = matrix.batch_stride == 0 ? 1 : plan.batch;
    operand.depth = cells_in(plan.k);
    take(operand.cells, operand.lines() * operand.depth * (is_split ? ThreeParts::parts : 1));
    take(operand.exponents, is_split ? operand.lines() : 0);
  };
  take(packed.verdict, is_split);
  place(packed.a, plan.a, plan.m, TILE_ROWS);
  place(packed.b, plan.b, plan.n,
        is_split ? TwoParts::tile_columns : Recipe<half, half, 1>::tile_columns);
  take(packed.censuses, is_split ? packed.a.packers() + packed.b.packers() : 0);
  return taken;
}

template <typename Stored>
static cudaError_t launch_product(const MatmulPlan &plan, const PackedOperands &packed,
                                  const MatmulQueue &queue) {
  PackedProduct p = {packed, output_of(plan)};
  int down = packed.a.strips, across = packed.b.strips;
  p.pairs_share_a = down * ceil_div(across, 2) < ceil_div(down, 2) * across;
  p.pairs_down = p.pairs_share_a ? down : ceil_div(down, 2);
  p.pairs_across = p.pairs_share_a ? ceil_div(across, 2) : across;
  p.sections = ceil_div(plan.k, queue.section_length);
  p.section_cells = cells_in(queue.section_length);
  p.pairs = plan.batch * p.sections * p.pairs_down * p.pairs_across;
  unsigned blocks = 2 * std::min(p.pairs, queue.multiprocessors / 2);
  TRY_CUDA(allow_shared_bytes<packed_product<Stored>>(queue.ordinal, SHARED_BYTES));
  return launch_dependent(packed_product<Stored>, {blocks, THREADS, SHARED_BYTES}, queue.stream, p);
}

cudaError_t matmul_packed(const MatmulPlan *plan, const MatmulQueue *queue) {
  PackedOperands packed;
  lay_out(*plan, queue->scratch, packed);
  TRY_CUDA(pack_operands(*plan, packed, *queue));
  if (plan->dtype == DTYPE_FLOAT16) return launch_product<half>(*plan, packed, *queue);
  if (plan->dtype == DTYPE_BFLOAT16) return launch_product<nv_bfloat16>(*plan, packed, *queue);
  TRY_CUDA(launch_product<float>(*plan, packed, *queue));
  cudaError_t error = multiply_add_if_wanted(*plan, *queue, &packed.verdict->wants_multiply_adds);
  return plan->beta != 0 ? without_retry(error) : error;
}

size_t matmul_packed_scratch_bytes(const MatmulPlan *plan) {
  PackedOperands packed;
  return lay_out(*plan, nullptr, packed);
}

bool matmul_packed_is_built(void) {
  cudaFuncAttributes attributes = {};
  if (cudaFuncGetAttributes(&attributes, packed_product<float>) != cudaSuccess) cudaGetLastError();
  return attributes.maxThreadsPerBlock >= THREADS;
}
