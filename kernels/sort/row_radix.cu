// A radix sort of 32-bit keys by one block for each row, least digit first. A pass sorts a tile at
// a time in shared memory. A row of one tile stays there; a longer one goes to and fro in the
// scratch.
#include <algorithm>

#include "kernels/common/element.cuh"
#include "kernels/common/launch.cuh"
#include "kernels/common/peers.cuh"
#include "kernels/index/launchers.h"
#include "kernels/sort/digits.cuh"
#include "kernels/sort/tile.cuh"

namespace {

using Key = uint32_t;
constexpr int WARPS = DIGITS / WARP, HELD = 16, CAPACITY = HELD * DIGITS;

struct DigitTile {
  Entry<Key> entries[CAPACITY];
  alignas(uint4) uint16_t counts[WARPS][DIGITS];
  int moves[DIGITS]; // from a place in the tile to that in the row, for each digit

  // Fills the tile with `fetch(at)` for `at` below `count`, sorted stably by one digit. `next` is
  // the place in the row of the next entry with this thread's digit.
  template <typename Fetch> __device__ void sort(int count, int shift, int &next, Fetch fetch) {
    const int rounds = (count + DIGITS - 1) / DIGITS, lane = own_lane(), warp = threadIdx.x / WARP;
    auto digit_of = [=](Entry<Key> entry) {
      return static_cast<unsigned>(entry.key >> shift) % DIGITS;
    };
    Entry<Key> held[HELD];
    int ranks[HELD];
#pragma unroll
    for (int n = 0; n < HELD; n++) {
      if (n >= rounds) break;
      int at = (warp * rounds + n) * WARP + lane;
      held[n] = fetch(min(at, count - 1));
      if (at >= count) held[n] = Entry<Key>::last();
    }
    reinterpret_cast<uint4 *>(counts[warp])[lane] = {};
#pragma unroll
    for (int n = 0; n < HELD; n++) {
      if (n >= rounds) break;
      unsigned digit = digit_of(held[n]), peers = find_peers<DIGIT_BITS>(digit);
      __syncwarp();
      ranks[n] = counts[warp][digit] + __popc(peers & ((1U << lane) - 1));
      __syncwarp();
      if (peers >> lane == 1) counts[warp][digit] = ranks[n] + 1;
    }
    __syncthreads();

    int before[WARPS], total = 0;
#pragma unroll
    for (int w = 0; w < WARPS; w++) before[w] = total, total += counts[w][threadIdx.x];
    int start = count_before(total);
#pragma unroll
    for (int w = 0; w < WARPS; w++) counts[w][threadIdx.x] = start + before[w];
    moves[threadIdx.x] = next - start;
    next += total;
    __syncthreads();
#pragma unroll
    for (int n = 0; n < HELD; n++) {
      if (n >= rounds) break;
      entries[counts[warp][digit_of(held[n])] + ranks[n]] = held[n];
    }
    __syncthreads();
  }
};

template <typename Bits>
__global__ void __launch_bounds__(DIGITS, 3) sort_rows(const SortPlan plan, Entry<Key> *scratch) {
  constexpr int PASSES = sizeof(Bits);
  __shared__ DigitTile tile;
  __shared__ int histograms[PASSES][DIGITS];
  const int length = static_cast<int>(plan.length), thread = threadIdx.x;
  const bool is_long = length > CAPACITY;
  grid_dependency_wait();
#pragma unroll 1
  for (int64_t row = blockIdx.x; row < plan.rows; row += gridDim.x) {
    const Bits *source = static_cast<const Bits *>(plan.source) + row * length;
    auto key_at = [&](int at) { return static_cast<Key>(sort_key(&plan.format, source[at])); };
    for (auto &histogram : histograms) histogram[thread] = 0;
    __syncthreads();
#pragma unroll 4
    for (int at = thread; at < length; at += DIGITS) {
      Key key = key_at(at);
#pragma unroll
      for (int pass = 0; pass < PASSES; pass++)
        atomicAdd(&histograms[pass][(key >> pass * DIGIT_BITS) % DIGITS], 1);
    }
    __syncthreads();
    // A digit that all the keys share needs no pass.
    unsigned passes = 0;
    const Key first_key = key_at(0);
#pragma unroll
    for (int pass = 0; pass < PASSES; pass++)
      passes |= unsigned{histograms[pass][(first_key >> pass * DIGIT_BITS) % DIGITS] < length}
                << pass;

    const Entry<Key> *from = nullptr;
    Entry<Key> *const halves = scratch + int64_t{2} * blockIdx.x * length, *to = halves;
#pragma unroll 1
    for (passes = max(passes, 1U); passes; passes &= passes - 1) {
      const int pass = __ffs(passes) - 1, shift = pass * DIGIT_BITS;
      const bool is_last = passes >> pass == 1;
      int next = is_long ? count_before(histograms[pass][thread]) : 0;
#pragma unroll 1
      for (int first = 0; first < length; first += CAPACITY) {
        const int count = min(length - first, CAPACITY);
        tile.sort(count, shift, next, [&](int at) {
          return from ? from[first + at]
                      : Entry<Key>{key_at(first + at), static_cast<uint32_t>(first + at)};
        });
        if (!is_long && !is_last) break;
#pragma unroll 2
        for (int at = thread; at < count; at += DIGITS) {
          Entry<Key> entry = tile.entries[at];
          int place = at + (is_long ? tile.moves[(entry.key >> shift) % DIGITS] : 0);
          if (!is_last) {
            to[place] = entry;
          } else if (int64_t nth = place - plan.first; nth >= 0 && nth < plan.kept) {
            plan.indices[row * plan.kept + nth] = int64_t{entry.position} + 1;
            uint64_t element;
            if (!element_of_key(&plan.format, entry.key, &element))
              element = source[entry.position];
            if (plan.values) static_cast<Bits *>(plan.values)[row * plan.kept + nth] = element;
          }
        }
      }
      from = is_long ? to : tile.entries;
      to = to == halves ? halves + length : halves;
      if (is_long || is_last) __syncthreads();
    }
  }
}

// As many as bound the scratch.
int64_t count_blocks(const SortPlan &plan) {
  constexpr int64_t BATCH_ELEMENTS = 1 << 25;
  return std::min(plan.rows,
                  plan.length > CAPACITY ? ceil_div(BATCH_ELEMENTS, plan.length) : INT32_MAX);
}

} // namespace

size_t row_radix_scratch_bytes(const SortPlan *plan) {
  if (plan->length <= CAPACITY || plan->element_size == 1) return 0;
  return 2 * count_blocks(*plan) * plan->length * sizeof(Entry<Key>);
}

cudaError_t launch_row_radix_sort(const SortPlan *plan, void *scratch, cudaStream_t stream) {
  return launch_dependent(plan->element_size == 1   ? sort_rows<uint8_t>
                          : plan->element_size == 2 ? sort_rows<uint16_t>
                                                    : sort_rows<uint32_t>,
                          {static_cast<unsigned>(count_blocks(*plan)), DIGITS}, stream, *plan,
                          static_cast<Entry<Key> *>(scratch));
}
