// Finding a walk's nth element in each operand.
#pragma once

#include <algorithm>

#include "core/plans/walk.h"
#include "kernels/common/launch.cuh"

// Division by a number that the host knows: one multiplication, for dividends below 2^32.
struct Divisor {
  uint64_t value = 1, reciprocal = 0;

  Divisor() = default;
  explicit Divisor(int64_t divisor) : value(divisor), reciprocal(UINT64_MAX / divisor + 1) {}

  __device__ uint64_t divide(uint64_t dividend) const {
    if (value == 1) return dividend;
    return (dividend | value) >> 32 ? divide_slowly(dividend, value)
                                    : __umul64hi(reciprocal, dividend);
  }

private:
  static __device__ __noinline__ uint64_t divide_slowly(uint64_t a, uint64_t b) { return a / b; }
};

template <int Operands> struct Indexer {
  int rank;
  Divisor size[MAX_RANK];
  int64_t stride[MAX_RANK][Operands] = {};

  explicit Indexer(const Walk &walk) : rank(walk.rank) {
    for (int d = 0; d < rank; d++) {
      if (d > 0) size[d] = Divisor(walk.size[d]);
      for (int i = 0; i < Operands; i++) stride[d][i] = walk.stride[i][d];
    }
  }

  __device__ void locate(uint64_t index, int64_t (&offset)[Operands]) const {
    for (int i = 0; i < Operands; i++) offset[i] = 0;
#pragma unroll 1
    for (int d = rank - 1; d > 0; d--) {
      uint64_t outer = size[d].divide(index);
      int64_t position = index - outer * size[d].value;
      for (int i = 0; i < Operands; i++) offset[i] += position * stride[d][i];
      index = outer;
    }
    for (int i = 0; i < Operands; i++) offset[i] += index * stride[0][i];
  }
};

constexpr int WALK_THREADS = 256;

// For `__launch_bounds__`: Turing runs half as many threads at once as the others.
__host__ __device__ constexpr int resident_blocks(int wanted) {
#if __CUDA_ARCH__ == 750
  if (wanted > 1024 / WALK_THREADS) return 1024 / WALK_THREADS;
#endif
  return wanted;
}

// One block for every WALK_THREADS × `per_thread` items. That covers 2^39 items or more; beyond,
// CUDA refuses the launch, as long as the count does not wrap.
inline Grid walk_grid(int64_t items, int per_thread = 1) {
  int64_t blocks = ceil_div(items, int64_t{WALK_THREADS} * per_thread);
  return {static_cast<unsigned>(std::min<int64_t>(blocks, UINT32_MAX)), WALK_THREADS};
}

// This thread's `nth` item, in a grid from `walk_grid`.
__device__ inline int64_t walk_item(int per_thread = 1, int nth = 0) {
  return (int64_t{blockIdx.x} * per_thread + nth) * WALK_THREADS + threadIdx.x;
}

// Whether the operand's rows can be moved `lanes` elements at a time.
inline bool moves_in_packs(const Walk &walk, int operand, size_t element_size, int lanes) {
  int last = walk.rank - 1;
  for (int d = 0; d < last; d++)
    if (walk.stride[operand][d] % lanes != 0) return false;
  return walk.stride[operand][last] == 1 && (last == 0 || walk.size[last] % lanes == 0) &&
         reinterpret_cast<uintptr_t>(walk.data[operand]) % (element_size * lanes) == 0;
}
