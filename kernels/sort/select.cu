// Radix select: finding one place of each row without sorting it. A block narrows the place's key
// down a byte at a time, reading the row from the cache for each, and then counts along to it.
#include "kernels/common/element.cuh"
#include "kernels/common/launch.cuh"
#include "kernels/index/launchers.h"
#include "kernels/sort/digits.cuh"

namespace {

template <typename Bits>
__global__ void __launch_bounds__(DIGITS) select_place(const SortPlan plan) {
  using Key = std::conditional_t<sizeof(Bits) == 8, uint64_t, uint32_t>;
  __shared__ int counts[DIGITS];
  __shared__ int chosen_digit, chosen_rank, chosen_count;
  grid_dependency_wait();
  const int length = static_cast<int>(plan.length), thread = threadIdx.x;
  const Bits *row = static_cast<const Bits *>(plan.source) + blockIdx.x * plan.length;
  auto key_at = [&](int at) { return static_cast<Key>(sort_key(&plan.format, row[at])); };

  // The place is that of number `rank` among the elements whose keys have these known bits.
  Key known = 0, bits = 0;
  int rank = static_cast<int>(plan.first);
  for (int shift = 8 * sizeof(Bits) - DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
    counts[thread] = 0;
    __syncthreads();
    bool sees_nan = false;
#pragma unroll 4
    for (int at = thread; at < length; at += DIGITS) {
      Key key = key_at(at);
      sees_nan |= key == 0;
      if ((key & known) == bits) atomicAdd(counts + (key >> shift) % DIGITS, 1);
    }
    if (__syncthreads_or(sees_nan && plan.format.nan_wins)) {
      known = ~Key{0};
      rank = 0;
      break;
    }
    int count = counts[thread], before = count_before(count);
    if (rank >= before && rank < before + count) {
      chosen_digit = thread;
      chosen_rank = rank - before;
      chosen_count = count;
    }
    __syncthreads();
    known |= Key{DIGITS - 1} << shift;
    bits |= static_cast<Key>(chosen_digit) << shift;
    rank = chosen_rank;
    if (chosen_count == 1) break;
  }

  for (int at = thread;; at += DIGITS) {
    bool matches = at < length && (key_at(at) & known) == bits;
    if (int count = __syncthreads_count(matches); rank >= count) {
      rank -= count;
      continue;
    }
    if (count_before(matches) != rank || !matches) return;
    plan.indices[blockIdx.x] = at + 1;
    if (plan.values) static_cast<Bits *>(plan.values)[blockIdx.x] = row[at];
    return;
  }
}

} // namespace

cudaError_t launch_select(const SortPlan *plan, cudaStream_t stream) {
  auto kernel = with_bits(plan->element_size,
                          [](auto tag) { return select_place<typename decltype(tag)::Type>; });
  return launch_dependent(kernel, {static_cast<unsigned>(plan->rows), DIGITS}, stream, *plan);
}
