// Sorts in a block's shared memory: of short rows, of the runs that make up a few longer ones, and
// of the least few of any.
#include <algorithm>
#include <cmath>

#include "kernels/common/element.cuh"
#include "kernels/common/launch.cuh"
#include "kernels/common/warp.cuh"
#include "kernels/index/launchers.h"
#include "kernels/sort/tile.cuh"

namespace {

template <typename Bits> using KeyOf = std::conditional_t<sizeof(Bits) == 8, uint64_t, uint32_t>;
template <typename Bits> using EntryOf = Entry<KeyOf<Bits>>;
template <typename Bits> using TileOf = Tile<KeyOf<Bits>>;

template <typename Bits>
__device__ Bits element_at(const SortPlan &plan, int64_t row, int64_t position) {
  return static_cast<const Bits *>(plan.source)[row * plan.length + position];
}

template <typename Bits>
__device__ EntryOf<Bits> entry_of(const SortPlan &plan, Bits element, uint32_t position) {
  return {static_cast<KeyOf<Bits>>(sort_key(&plan.format, element)), position};
}

template <typename Bits>
__device__ void emit_position(const SortPlan &plan, int64_t row, int place, uint32_t position) {
  int64_t out = row * plan.kept + place - plan.first;
  plan.indices[out] = int64_t{position} + 1;
  if (plan.values) static_cast<Bits *>(plan.values)[out] = element_at<Bits>(plan, row, position);
}

__device__ bool is_kept(const SortPlan &plan, int place) {
  return place >= plan.first && place < plan.first + plan.kept;
}

// The row starts at `start` in the tile.
template <typename Bits>
__device__ void emit(const SortPlan &plan, int64_t row, int place, const TileOf<Bits> &tile,
                     int start = 0) {
  if (!is_kept(plan, place)) return;
  int chosen = start + sorted_place(&plan.format, tile.get(start).key, place);
  emit_position<Bits>(plan, row, place, tile.get(chosen).position);
}

// A block sorts `count` entries: whole rows, each padded to 2^run_bits.
template <typename Bits>
__global__ void __launch_bounds__(TILE_THREADS)
    sort_short_rows(const SortPlan plan, int count, int run_bits) {
  __shared__ TileOf<Bits> tile;
  int64_t first_row = int64_t{blockIdx.x} * (count >> run_bits);
  int in_run = (1 << run_bits) - 1;
#pragma unroll 4
  for (int at = threadIdx.x; at < count; at += TILE_THREADS) {
    int64_t row = first_row + (at >> run_bits);
    int position = at & in_run;
    tile.set(at, row < plan.rows && position < plan.length
                     ? entry_of(plan, element_at<Bits>(plan, row, position), position)
                     : EntryOf<Bits>::last());
  }
  tile.sort(count, run_bits);
#pragma unroll 4
  for (int at = threadIdx.x; at < count; at += TILE_THREADS) {
    int64_t row = first_row + (at >> run_bits);
    if (row < plan.rows) emit<Bits>(plan, row, at & in_run, tile, at & ~in_run);
  }
}

// A warp takes a row, and reads it from the cache once for each place: for the least entry that
// follows the one before.
template <typename Bits>
__global__ void __launch_bounds__(TILE_THREADS) pick_few(const SortPlan plan) {
  grid_dependency_wait();
  int64_t row = int64_t{blockIdx.x} * (TILE_THREADS / WARP) + threadIdx.x / WARP;
  if (row >= plan.rows) return;
  EntryOf<Bits> previous = {};
  for (int place = 0; place < plan.first + plan.kept; place++) {
    auto least = EntryOf<Bits>::last();
#pragma unroll 8
    for (int at = own_lane(); at < static_cast<int>(plan.length); at += WARP) {
      auto entry = entry_of(plan, element_at<Bits>(plan, row, at), at);
      if (entry < least && (place == 0 || previous < entry)) least = entry;
    }
    for (int distance = 1; distance < WARP; distance *= 2) {
      EntryOf<Bits> other = {__shfl_xor_sync(ALL_LANES, least.key, distance),
                             __shfl_xor_sync(ALL_LANES, least.position, distance)};
      if (other < least) least = other;
    }
    previous = least;
    if (own_lane() == 0 && place >= plan.first)
      emit_position<Bits>(plan, row, place, least.position);
  }
}

constexpr int RUN_BITS = 9, RUN = 1 << RUN_BITS;

// A block sorts one run of row blockIdx.y, padded, into `runs`.
template <typename Bits>
__global__ void __launch_bounds__(TILE_THREADS)
    sort_runs(const SortPlan plan, EntryOf<Bits> *runs) {
  __shared__ TileOf<Bits> tile;
  grid_dependency_wait();
  for (int at = threadIdx.x; at < RUN; at += TILE_THREADS) {
    int position = blockIdx.x * RUN + at;
    tile.set(at, position < plan.length
                     ? entry_of(plan, element_at<Bits>(plan, blockIdx.y, position), position)
                     : EntryOf<Bits>::last());
  }
  tile.sort(RUN, RUN_BITS);
  for (int at = threadIdx.x; at < RUN; at += TILE_THREADS)
    runs[(blockIdx.y * gridDim.x + blockIdx.x) * RUN + at] = tile.get(at);
}

// An entry's place is the number of entries below it in all the runs. A block takes a warp's width
// of neighbours, whose searches share their loads, and its warps divide the runs between them.
template <typename Bits>
__global__ void __launch_bounds__(TILE_THREADS)
    merge_runs(const SortPlan plan, const EntryOf<Bits> *runs, int count) {
  constexpr int WARPS = TILE_THREADS / WARP, AT_ONCE = 4;
  __shared__ int below[WARPS][WARP];
  grid_dependency_wait();
  int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP, place = 0;
  runs += blockIdx.y * count * RUN;
  const EntryOf<Bits> entry = runs[blockIdx.x * WARP + lane];
  for (int first = warp; first < count; first += AT_ONCE * WARPS) {
    int found[AT_ONCE] = {};
#pragma unroll
    for (int bit = RUN_BITS - 1; bit >= -1; bit--) {
      int leap = 1 << max(bit, 0);
#pragma unroll
      for (int n = 0; n < AT_ONCE; n++)
        if (runs[min(first + n * WARPS, count - 1) * RUN + found[n] + leap - 1] < entry)
          found[n] += leap;
    }
#pragma unroll
    for (int n = 0; n < AT_ONCE; n++) place += first + n * WARPS < count ? found[n] : 0;
  }
  below[warp][lane] = place;
  __syncthreads();
  if (warp > 0) return;
  for (int other = 1; other < WARPS; other++) place += below[other][lane];
  if (is_kept(plan, place)) emit_position<Bits>(plan, blockIdx.y, place, entry.position);
}

// Leaves the least `wanted` of the entries from `begin` to `end` in the tile, sorted. Only an entry
// below the worst of those so far is let in, so that the tile seldom fills and needs sorting.
template <typename Key, typename Fetch>
__device__ void keep_least(Tile<Key> &tile, int wanted, int64_t begin, int64_t end, Fetch fetch) {
  constexpr int BATCH = Tile<Key>::CAPACITY / 2, EACH = BATCH / TILE_THREADS;
  __shared__ int held;
  if (threadIdx.x == 0) held = 0;
  __syncthreads();
  Entry<Key> bound = Entry<Key>::last();
  for (int64_t start = begin; start < end; start += BATCH) {
    Entry<Key> entries[EACH];
#pragma unroll
    for (int i = 0; i < EACH; i++)
      entries[i] = fetch(min(start + i * TILE_THREADS + threadIdx.x, end - 1));
    bool fills = false;
#pragma unroll
    for (int i = 0; i < EACH; i++) {
      if (start + i * TILE_THREADS + threadIdx.x >= end || !(entries[i] < bound)) continue;
      int at = atomicAdd(&held, 1);
      tile.set(at, entries[i]);
      fills |= at + 1 >= BATCH;
    }
    if (!__syncthreads_or(fills) && start + BATCH < end) continue;

    int count = held, run_bits = max(32 - __clz(count - 1), Tile<Key>::HELD_BITS);
    for (int at = count + threadIdx.x; at < 1 << run_bits; at += TILE_THREADS)
      tile.set(at, Entry<Key>::last());
    tile.sort(1 << run_bits, run_bits);
    bound = tile.get(wanted - 1);
    if (threadIdx.x == 0) held = wanted;
    __syncthreads();
  }
}

// A block takes one of a row's `parts`. If there are several, it leaves candidates for the next.
template <typename Bits>
__global__ void __launch_bounds__(TILE_THREADS)
    select_in_parts(const SortPlan plan, int parts, EntryOf<Bits> *candidates) {
  __shared__ TileOf<Bits> tile;
  int64_t row = blockIdx.x / parts, part = blockIdx.x % parts;
  int wanted = plan.first + plan.kept;
  keep_least(tile, wanted, plan.length * part / parts, plan.length * (part + 1) / parts,
             [&](int64_t at) { return entry_of(plan, element_at<Bits>(plan, row, at), at); });
  for (int place = threadIdx.x; place < wanted; place += TILE_THREADS) {
    if (parts > 1)
      candidates[int64_t{blockIdx.x} * wanted + place] = tile.get(place);
    else
      emit<Bits>(plan, row, place, tile);
  }
}

template <typename Bits>
__global__ void __launch_bounds__(TILE_THREADS)
    select_among_parts(const SortPlan plan, int parts, EntryOf<Bits> *candidates) {
  __shared__ TileOf<Bits> tile;
  int64_t row = blockIdx.x, wanted = plan.first + plan.kept;
  keep_least(tile, wanted, row * parts * wanted, (row + 1) * parts * wanted,
             [&](int64_t at) { return candidates[at]; });
  for (int place = threadIdx.x; place < wanted; place += TILE_THREADS)
    emit<Bits>(plan, row, place, tile);
}

template <typename Bits> struct Sorter {
  static constexpr int CAPACITY = TileOf<Bits>::CAPACITY;
  const SortPlan &plan;

  int64_t wanted() const { return plan.first + plan.kept; }
  bool is_short() const { return plan.length <= CAPACITY; }
  bool selects() const { return wanted() <= CAPACITY / 4; }

  // A block for each row must fill the GPU, or soon be done.
  bool picks_one() const {
    constexpr int64_t SHORTEST = 192, ALWAYS = 1 << 14, LONGEST = 1 << 24;
    return plan.kept == 1 && !plan.format.ceiling && plan.length >= SHORTEST &&
           plan.length <= LONGEST && plan.length / ALWAYS <= plan.rows / 4 &&
           (is_short() || !selects());
  }

  // Sorting takes some hundreds of instructions an element, and each place here thirty.
  bool picks_few() const {
    constexpr int64_t MOST_PLACES = 8, SHORTEST = 64, ROWS_TO_FILL = 1024, SOON_DONE = 4096;
    return is_short() && !plan.format.nan_wins && wanted() <= MOST_PLACES &&
           plan.length >= SHORTEST &&
           (plan.rows >= ROWS_TO_FILL || wanted() * plan.length <= SOON_DONE);
  }

  int runs() const { return static_cast<int>(ceil_div(plan.length, RUN)); }
  // Its work grows with the square of the length, but it is two launches, and fills the GPU.
  bool merges() const {
    constexpr int64_t MOST_SEARCHES = 3 << 19, LONGEST = 1 << 15;
    return plan.length > 2 * RUN && plan.length <= LONGEST && !plan.format.nan_wins &&
           (is_short() || !selects()) &&
           plan.rows <= MOST_SEARCHES / (is_short() ? 3 : 1) / (plan.length * runs());
  }

  // Each byte of the key takes a pass, by a block for each row.
  bool sorts_by_digits() const {
    constexpr int64_t SHORTEST = 512, LONGEST = 1 << 17,
                      ROWS_TO_FILL = sizeof(Bits) < 4 ? 128 : 256;
    if (sizeof(Bits) == 8 || plan.format.nan_wins || plan.length <= SHORTEST) return false;
    return is_short() || (!selects() && plan.length <= LONGEST && plan.rows >= ROWS_TO_FILL);
  }

  // Enough to fill the GPU, but not so many that the one block which joins them takes longer.
  int parts() const {
    constexpr int64_t ENOUGH_BLOCKS = 1024;
    auto balanced = static_cast<int64_t>(std::sqrt(plan.length / wanted()));
    return std::max<int64_t>(
        1, std::min({ENOUGH_BLOCKS / plan.rows, plan.length / (4 * CAPACITY), balanced}));
  }

  size_t scratch_bytes() const {
    if (picks_one() || picks_few()) return 0;
    if (merges()) return plan.rows * runs() * RUN * sizeof(EntryOf<Bits>);
    if (sorts_by_digits()) return row_radix_scratch_bytes(&plan);
    if (is_short()) return 0;
    if (!selects()) return radix_scratch_bytes(&plan);
    return parts() > 1 ? plan.rows * parts() * wanted() * sizeof(EntryOf<Bits>) : 0;
  }

  cudaError_t sort_short(cudaStream_t stream) const {
    int run_bits = 0;
    while (1 << run_bits < plan.length) run_bits++;
    int count = std::max(1 << run_bits, TILE_THREADS * TileOf<Bits>::HELD);
    auto blocks = static_cast<unsigned>(ceil_div(plan.rows, count >> run_bits));
    return launch(sort_short_rows<Bits>, {blocks, TILE_THREADS}, stream, plan, count, run_bits);
  }

  cudaError_t sort_by_merging(EntryOf<Bits> *scratch, cudaStream_t stream) const {
    cudaError_t error = launch_dependent(sort_runs<Bits>, {dim3(runs(), plan.rows), TILE_THREADS},
                                         stream, plan, scratch);
    if (error) return error;
    return launch_dependent(merge_runs<Bits>,
                            {dim3(ceil_div(plan.length, WARP), plan.rows), TILE_THREADS}, stream,
                            plan, scratch, runs());
  }

  cudaError_t sort(void *scratch, cudaStream_t stream) const {
    if (picks_one()) return launch_select(&plan, stream);
    if (picks_few())
      return launch_dependent(
          pick_few<Bits>,
          {static_cast<unsigned>(ceil_div(plan.rows, TILE_THREADS / WARP)), TILE_THREADS}, stream,
          plan);
    if (merges()) return sort_by_merging(static_cast<EntryOf<Bits> *>(scratch), stream);
    if (sorts_by_digits()) return launch_row_radix_sort(&plan, scratch, stream);
    if (is_short()) return sort_short(stream);
    if (!selects()) return launch_radix_sort(&plan, scratch, stream);
    auto *candidates = static_cast<EntryOf<Bits> *>(scratch);
    auto rows = static_cast<unsigned>(plan.rows);
    cudaError_t error = launch(select_in_parts<Bits>, {rows * parts(), TILE_THREADS}, stream, plan,
                               parts(), candidates);
    if (error || parts() == 1) return error;
    return launch(select_among_parts<Bits>, {rows, TILE_THREADS}, stream, plan, parts(),
                  candidates);
  }
};

} // namespace

size_t sort_scratch_bytes(const SortPlan *plan) {
  return with_bits(plan->element_size, [&](auto tag) {
    return Sorter<typename decltype(tag)::Type>{*plan}.scratch_bytes();
  });
}

cudaError_t launch_sort(const SortPlan *plan, void *scratch, cudaStream_t stream) {
  return with_bits(plan->element_size, [&](auto tag) {
    return Sorter<typename decltype(tag)::Type>{*plan}.sort(scratch, stream);
  });
}
