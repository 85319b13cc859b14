// float32 products as six tensor-core products of three bfloat16 parts, split inside the kernel.
//
// Three parts hold all 24 bits and all the range, so this needs no packing and no scaling by line.
// It is a persistent kernel with four warpgroups. One loads both operands as they lie: by TMA if
// aligned, and otherwise by cp.async. One splits b into shared memory. Two ping-pong consumers each
// split 64 rows of a into registers.
#include "kernels/matmul/sm90_wide.cuh"

#include "kernels/matmul/long_sum.cuh"
#include "kernels/matmul/redo.cuh"
#include "kernels/matmul/sm90_pipeline.cuh"
#include "kernels/matmul/sm90_wide_stage.cuh"

constexpr int THREADS = 4 * WARPGROUP;

struct WideProduct {
  CUtensorMap a_map, b_map;
  FloatProduct product;
  Scheduler scheduler;
  Doubts doubts;  // for a repair only
  TailSums tails; // likewise; otherwise each split goes to a matrix of its own
};

template <int Columns> struct Stages {
  // As many as fit.
  static constexpr int split_count = 3, raw_count = Columns == 32 ? 8 : 8 - Columns / 32;
  Cell split[split_count][PARTS][CELLS][Columns];
  struct {
    RawTile<MATMUL_TILE> a;
    RawTile<Columns> b;
  } raw[raw_count];
  FloatStaging staging[CONSUMER_WARPS];
};

template <int Columns>
constexpr int SHARED_BYTES = sizeof(Stages<Columns>) + 1024; // with the barriers

#if SM90_CODE
namespace {

template <int Columns> struct Shared : Stages<Columns> {
  Pipeline<Stages<Columns>::raw_count> raw_pipeline;
  Pipeline<Stages<Columns>::split_count> split_pipeline;
  Gathering<CONSUMER_WARPS, Columns / 2> gathering;
};

// The splits' sums will reuse the stages, so every warp says when it has done with those.
__device__ void leave_stages() {
  if (gridDim.y > 1) arrive_in_cluster(), wait_for_cluster();
}

// What the grid does: the scheduler's works, or the tiles with doubts. One part holds a one-hot
// operand.
struct Duty {
  int works, splits, split_stages;
  int doubtful_tiles = 0;
  bool a_is_one_hot = false, b_is_one_hot = false;

  __device__ explicit Duty(const Scheduler &all)
      : works(all.works), splits(all.splits), split_stages(all.split_stages) {}

  // They are listed in no fixed order, so all are split alike.
  __device__ void narrow_to(int tiles, int stages) {
    doubtful_tiles = tiles;
    int wanted = max(1, min(static_cast<int>(gridDim.x) / tiles, MATMUL_MOST_TAIL_SPLITS));
    split_stages = max((stages + wanted - 1) / wanted, min(stages, 8));
    splits = (stages + split_stages - 1) / split_stages;
    works = tiles * splits;
  }

  __device__ float time() const {
    unsigned waves = (works + gridDim.x - 1) / gridDim.x;
    return waves * (split_stages + 4.F) + splits;
  }

  // Splits in a cluster make the grid two-dimensional, with a block for each work.
  __device__ static int first() { return blockIdx.y * gridDim.x + blockIdx.x; }
  __device__ static int stride() { return gridDim.y * gridDim.x; }

  __device__ Work work(const WideProduct &p, int number) const {
    return doubtful_tiles ? listed(p, number) : p.scheduler[number];
  }

  template <typename Use> __device__ void for_each_work(const WideProduct &p, Use use) const {
    for (int number = first(); number < works; number += stride()) use(work(p, number));
  }

private:
  __device__ Work listed(const WideProduct &p, int number) const {
    int tile = number % doubtful_tiles, split = number / doubtful_tiles,
        first = split * split_stages;
    Doubts::Position at = p.doubts.tiles[tile];
    return {warp_uniform(at.matrix),
            warp_uniform(at.row),
            warp_uniform(at.column),
            first,
            min(split_stages, p.scheduler.stages - first),
            splits > 1 ? tile : -1,
            split};
  }
};

__device__ bool copies(const WideProduct &p) {
  return !p.product.a.aligned || !p.product.b.aligned;
}

template <int Columns>
__device__ void load_operands(const WideProduct &p, Duty duty, Shared<Columns> &shared) {
  if (!copies(p) && warp_uniform(threadIdx.x % WARPGROUP / WARP) > 0) return grid_dependency_wait();
  PipelineState state = {shared.raw_count};
  duty.for_each_work(p, [&](const Work &work) {
    int start = work.first_stage * DEPTH;
    Loader<MATMUL_TILE> a(p.product.a, work.matrix, work.row * MATMUL_TILE, start);
    Loader<Columns> b(p.product.b, work.matrix, work.column * Columns, start);
    grid_dependency_wait();
#pragma unroll 1
    for (int stage = 0, left = p.product.k - start; stage < work.stages;
         stage++, left -= DEPTH, state.advance()) {
      Barrier &full = shared.raw_pipeline.acquire(state);
      __syncwarp(); // no lane may fall a whole round behind the one that starts TMA
      auto &raw = shared.raw[state.index];
      if (threadIdx.x % WARPGROUP == 0) {
        full.arrive_expecting(a.tma_bytes() + b.tma_bytes());
        a.tma_stage(raw.a, p.a_map, full), b.tma_stage(raw.b, p.b_map, full);
      }
      if (!copies(p)) continue;
      a.copy_stage(raw.a, min(left, DEPTH)), b.copy_stage(raw.b, min(left, DEPTH));
      full.arrive_after_copies();
    }
  });
  commit_copies();
  await_copies<0>();
}

template <int Columns>
__device__ void split_columns(const WideProduct &p, Duty duty, Shared<Columns> &shared) {
  int first_line = threadIdx.x % WARPGROUP / WARP * 8;
  PipelineState raw = {shared.raw_count}, state = {shared.split_count};
  duty.for_each_work(p, [&](const Work &work) {
    Splitter<Columns> splitter(p.product.b, work.matrix, first_line);
    grid_dependency_wait();
#pragma unroll 1
    for (int stage = 0; stage < work.stages; stage++, raw.advance(), state.advance()) {
      float values[Columns / 32][2 * CELLS];
      shared.raw_pipeline.wait(raw);
      splitter.template read<32>(shared.raw[raw.index].b, values);
      Barrier &full = shared.split_pipeline.acquire(state);
#pragma unroll
      for (int group = 0; group < Columns / 32; group++)
        store_parts(values[group], shared.split[state.index], 32 * group + first_line);
      fence_async_proxy();
      shared.raw_pipeline.release_thread(raw.index);
      full.arrive();
    }
  });
}

template <bool Repairs, int Count>
__device__ void finish(float (&total)[Count], const WideProduct &p, Duty duty, const Work &work,
                       int warp, Shared<2 * Count> &shared) {
  Corner at = corner_of<2 * Count>(work, warp);
  Stretch stretch = {work.matrix, 0, p.product.k};
  uint64_t proved = 0;
  if constexpr (Repairs) {
    if (work.tail >= 0 && !p.tails.gather(total, proved, work.tail, work.split, duty.splits, warp))
      return;
    if (duty.doubtful_tiles) {
      int tile = p.doubts.tile_number(work);
      if (!warp_uniform(p.doubts.warps[tile] >> warp & 1)) return;
      proved = ~p.doubts.masks[tile][warp][threadIdx.x % WARP];
    }
  } else if (gridDim.y > 1) {
    using Slots = typename Gathering<CONSUMER_WARPS, Count>::Slots;
    static_assert(sizeof(Slots) <= offsetof(Stages<2 * Count>, staging));
    leave_stages();
    if (!shared.gathering.gather(total, warp, reinterpret_cast<Slots &>(shared))) return;
  } else {
    at.matrix = work.matrix * p.scheduler.splits + work.split;
    stretch.start = work.first_stage * DEPTH;
    stretch.length = min(int64_t{work.stages} * DEPTH, int64_t{p.product.k} - stretch.start);
  }
  store_or_redo(total, p.product, stretch, at, shared.staging[warp], proved);
}

// While a stage is multiplied, the next one's rows are read, from the next tile if need be.
template <int Columns> struct Consumer {
  using Sums = float[Columns / 2];
  static constexpr int RUN = 64; // the most stages that are added without compensation
  const WideProduct &p;
  const Duty &duty;
  Shared<Columns> &shared;
  int warp = warp_uniform(threadIdx.x / WARP), number = Duty::first();
  PingPong turn{warp / 4};
  PipelineState raw = {shared.raw_count}, state = {shared.split_count};
  Work next = duty.work(p, number);
  Splitter<MATMUL_TILE> splitter = {p.product.a, next.matrix, 16 * warp};
  float values[2][2 * CELLS];

  template <bool Repairs> __device__ void run() {
    alignas(16) Sums carried;
    prefetch_inputs();
    grid_dependency_wait();
    read_rows();
    while (number < duty.works) {
      const Work work = next;
      number += Duty::stride();
      Sums total = {};
      if (Repairs && duty.a_is_one_hot)
        sum_stages<1, PARTS>(total, carried, work.stages);
      else if (Repairs && duty.b_is_one_hot)
        sum_stages<PARTS, 1>(total, carried, work.stages);
      else
        sum_stages<PARTS, PARTS>(
            total, carried, work.stages,
            !Repairs && (work.first_stage + work.stages) * DEPTH - p.product.k >= DEPTH / 2);
      finish<Repairs>(total, p, duty, work, warp, shared);
    }
  }

  __device__ void prefetch_inputs() const {
    p.product.epilogue.template prefetch<Columns / 2>(corner_of<Columns>(next, warp));
  }

  __device__ void read_rows() {
    shared.raw_pipeline.wait(raw);
    splitter.read<8>(shared.raw[raw.index].a, values);
  }

  template <int AParts, int BParts>
  __device__ void sum_stages(Sums &total, Sums &carried, int stages, bool ends_in_half = false) {
    // A bit for each stage that goes on with the turn before it. Where short tiles follow each
    // other, a turn lasts as many stages as the pipeline holds, and these hide the other's
    // epilogue.
    unsigned goes_on = duty.works <= Duty::stride() || stages > 7 ? 0
                       : stages == 4                              ? 0b1010
                                                                  : 0b0110110;
    LongSum<Columns / 2, 1> long_sum(carried);
    for (int left = stages - 1; left > 0; left -= RUN - 1) {
      long_sum.before_addition(total);
#pragma unroll 1
      for (int count = min(left, RUN - 1); count > 0; count--, goes_on >>= 1)
        add_stage<AParts, BParts>(total, goes_on, false, [&] { read_rows(); });
    }
    add_stage<AParts, BParts>(total, goes_on & 1, ends_in_half, [&] {
      if (number >= duty.works) return;
      next = duty.work(p, number);
      splitter = {p.product.a, next.matrix, 16 * warp};
      prefetch_inputs();
      read_rows();
    });
    long_sum.finish(total);
  }

  template <int AParts, int BParts, typename Meanwhile>
  __device__ void add_stage(Sums &total, unsigned goes_on, bool is_half, Meanwhile meanwhile) {
    Sums latest;
    Parts rows[2];
    split_rows<AParts>(values, rows);
    shared.split_pipeline.wait(state);
    if (!(goes_on & 1)) turn.wait();
    pin(latest);
    if (is_half)
      multiply_stage<AParts, BParts, CELLS / 2>(latest, rows, shared.split[state.index]);
    else
      multiply_stage<AParts, BParts>(latest, rows, shared.split[state.index]);
    if (!(goes_on & 2)) turn.pass();
    // An arrival can overtake reads of shared memory, which TMA would then overwrite. By now wgmma
    // has taken their values.
    shared.raw_pipeline.release_thread(raw.index);
    raw.advance();
    meanwhile();
    wgmma_wait<0>();
    pin(latest);
    shared.split_pipeline.release(state.index);
    state.advance();
    add_unscaled(total, latest);
  }
};

} // namespace
#endif

template <int Columns, bool Repairs>
static __global__ void __launch_bounds__(THREADS, 1)
    wide_product(const __grid_constant__ WideProduct p) {
#if SM90_CODE
  static_assert(sizeof(Shared<Columns>) == SHARED_BYTES<Columns>);
  extern __shared__ __align__(1024) unsigned char wide_memory[];
  // Without the shuffle, ptxas reads the address from a special register again in every stage.
  auto &shared = *static_cast<Shared<Columns> *>(
      __cvta_shared_to_generic(static_cast<unsigned>(warp_uniform(shared_address(wide_memory)))));
  if (threadIdx.x == THREADS - 1 && p.product.a.aligned) prefetch(p.a_map);
  if (threadIdx.x == THREADS - 1 && p.product.b.aligned) prefetch(p.b_map);
  shared.raw_pipeline.initialize(copies(p) ? WARPGROUP + 1 : 1, 3 * WARPGROUP);
  shared.split_pipeline.initialize(WARPGROUP, CONSUMER_WARPS);
  if (gridDim.y > 1) shared.gathering.initialize();
  __syncthreads();

  // Each role gets ready while the kernel before still runs, and waits for it only then.
  Duty duty(p.scheduler);
  if constexpr (Repairs) {
    grid_dependency_wait();
    Verdict verdict = p.doubts.verdict(p.product.k);
    unsigned long long entries = p.doubts.tallies->doubtful_entries;
    int tiles = warp_uniform(p.doubts.tallies->doubtful_tiles);
    duty.a_is_one_hot = warp_uniform(verdict.a_is_one_hot);
    duty.b_is_one_hot = warp_uniform(verdict.b_is_one_hot);
    if (!warp_uniform(verdict.wants_three_parts)) {
      if (tiles == 0) return;
      duty.narrow_to(tiles, p.scheduler.stages);
      if (warp_uniform(entries <= static_cast<unsigned>(p.doubts.capacity) &&
                       static_cast<float>(entries) * p.doubts.entry_time < duty.time()))
        return redo_entries<THREADS>(p.product, p.doubts.entries, entries,
                                     reinterpret_cast<double *>(shared.staging));
    }
  }
  if (static_cast<int>(blockIdx.x) >= duty.works) return;
  int group = warp_uniform(threadIdx.x / WARPGROUP);
  if (group < 2) {
    increase_registers<192>();
    Consumer<Columns>{p, duty, shared}.template run<Repairs>();
  } else if (group == 2) {
    decrease_registers<64>();
    split_columns(p, duty, shared);
    leave_stages();
  } else {
    decrease_registers<64>();
    load_operands(p, duty, shared);
    leave_stages();
  }
#endif
}

template <int Columns, bool Repairs = false>
static cudaError_t launch_wide(const WideProduct &p, dim3 blocks, const MatmulQueue &queue) {
  static_assert(SHARED_BYTES<Columns> <= 227 << 10);
  constexpr auto kernel = wide_product<Columns, Repairs>;
  TRY_CUDA(allow_shared_bytes<kernel>(queue.ordinal, SHARED_BYTES<Columns>));
  return launch_dependent(kernel, {blocks, THREADS, SHARED_BYTES<Columns>, dim3(1, blocks.y)},
                          queue.stream, p);
}

cudaError_t matmul_wide(const MatmulPlan *plan, const MatmulQueue *queue) {
  const MatmulTiling &tiling = queue->tiling;
  FloatProduct product = FloatProduct::of(*plan);
  if (tiling.transposed) product = {product.b, product.a, product.epilogue.transposed(), product.k};
  int down = ceil_div(product.a.lines, MATMUL_TILE),
      across = ceil_div(product.b.lines, tiling.columns);
  int split_tiles = tiling.split_length < plan->k ? plan->batch * down * across : 0;
  // Where all of b stays in L2 anyway, tiles go along the rows, which memory takes faster.
  int band = product.b.lines * plan->k <= 1 << 20 ? 1 : 16;
  WideProduct p = {queue->tma[tiling.transposed], queue->tma[!tiling.transposed], product,
                   Scheduler(plan->batch, down, across, band, ceil_div(plan->k, DEPTH), split_tiles,
                             ceil_div(tiling.split_length, DEPTH))};
  dim3 blocks = tiling.clustered ? dim3(split_tiles, p.scheduler.splits)
                                 : dim3(std::min(p.scheduler.works, queue->multiprocessors));
  switch (tiling.columns) {
  case 32: return launch_wide<32>(p, blocks, *queue);
  case 64: return launch_wide<64>(p, blocks, *queue);
  case 96: return launch_wide<96>(p, blocks, *queue);
  default: return launch_wide<128>(p, blocks, *queue);
  }
}

cudaError_t matmul_wide_clusters(int ordinal, int blocks, int *count) {
  constexpr auto kernel = wide_product<MATMUL_TILE, false>;
  cudaLaunchAttribute cluster = cluster_attribute(dim3(1, blocks));
  cudaLaunchConfig_t shape = {dim3(1, blocks), THREADS,  SHARED_BYTES<MATMUL_TILE>,
                              nullptr,         &cluster, 1};
  TRY_CUDA(allow_shared_bytes<kernel>(ordinal, SHARED_BYTES<MATMUL_TILE>));
  return cudaOccupancyMaxActiveClusters(count, reinterpret_cast<const void *>(kernel), &shape);
}

cudaError_t repair_product(const MatmulPlan &plan, const Doubts &doubts, const Scheduler &scheduler,
                           const TailSums &tails, const MatmulQueue &queue) {
  return launch_wide<MATMUL_TILE, true>(
      {queue.tma[0], queue.tma[1], FloatProduct::of(plan), scheduler, doubts, tails},
      queue.multiprocessors, queue);
}
