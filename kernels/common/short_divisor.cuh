// Division in one instruction, of numbers below 2^16 by one from 2 to 2^16.
#pragma once

#include "kernels/common/launch.cuh"

// By default every quotient is 0.
struct ShortDivisor {
  uint32_t value = 0, reciprocal = 0;

  ShortDivisor() = default;
  explicit ShortDivisor(int64_t divisor)
      : value(divisor), reciprocal(ceil_div(int64_t{1} << 32, divisor)) {}

  __device__ uint32_t divide(uint32_t dividend) const { return __umulhi(dividend, reciprocal); }
};
