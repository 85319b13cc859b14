// Taking a 32-bit number apart into its positions in three nested dimensions.
#pragma once

#include "kernels/common/walk.cuh"

struct Nesting {
  int count;
  Divisor middle, inner;

  Nesting(int outer_size, int middle_size, int inner_size)
      : count(outer_size * middle_size * inner_size), middle(middle_size), inner(inner_size) {}

  __device__ int3 operator[](unsigned number) const {
    unsigned run = divide(number, inner), outer = divide(run, middle);
    return make_int3(outer, run - outer * middle.value, number - run * inner.value);
  }

  // Divisor::divide may call a function, which would make ptxas serialise every wgmma.
  static __device__ unsigned divide(unsigned number, const Divisor &by) {
    return by.value == 1 ? number : __umul64hi(by.reciprocal, number);
  }
};
