// Cases of other formulas that need far fewer instructions: trying POWER's short cuts for each
// element takes longer than most of them do, and bytes need no 32-bit division.
#pragma once

#include "kernels/map/formula.cuh"

// clang-format off
#define SPECIAL_OPS(X) \
  FOR_FLOATS(X, square,         "T",  POWER(a, V{2})) \
  FOR_FLOATS(X, cube,           "T",  POWER(a, V{3})) \
  FOR_FLOATS(X, root,           "T",  POWER(a, V{0.5})) \
  FOR_FLOATS(X, uncommon_power, "TN", UNCOMMON_POWER(a, b)) \
  FOR_INTEGERS(X, byte_quotient, "TV", byte_quotient(a, b)) \
  FOR_INTEGERS(X, byte_modulus,  "TV", b == 0 ? 0 : a - byte_quotient(a, b) * b)
// clang-format on

// The quotient of a + 1/2 is at least 1/510 from a whole number, which an approximation cannot
// cross.
__device__ inline int byte_quotient(int a, int b) {
  return b == 0 ? 0
                : static_cast<int>(__fdividef(static_cast<float>(a) + 0.5F, static_cast<float>(b)));
}

#define SPECIAL_PLACE(name, ...) SPECIAL_##name,
enum { SPECIAL_OPS(SPECIAL_PLACE) };
#define SPECIAL_CONSTANT(name, ...) \
  constexpr auto MAP_##name = MapOp(MAP_OP_COUNT + SPECIAL_##name);
SPECIAL_OPS(SPECIAL_CONSTANT)
SPECIAL_OPS(DEFINE_FORMULA)
#define EACH_FORMULA(X) MAP_OPS(X) SPECIAL_OPS(X)

// The quickest formula that gives the plan's bits.
inline MapOp quickest_op(const MapPlan &plan) {
  auto is_byte = [&](int i) {
    return plan.walk.data[i + 1] || static_cast<uint64_t>(plan.constant[i].integer) <= UINT8_MAX;
  };
  if (plan.dtype == DTYPE_UINT8 && is_byte(0) && is_byte(1)) {
    if (plan.op == MAP_div) return MAP_byte_quotient;
    if (plan.op == MAP_fmod || plan.op == MAP_remainder) return MAP_byte_modulus;
  }
  double exponent = plan.constant[1].real;
  if (plan.op != MAP_pow || plan.walk.data[2] || !dtype_is_float(plan.dtype)) return plan.op;
  // As the kernel has it, the exponent may have been rounded to a common one.
  if (plan.dtype != DTYPE_FLOAT64) exponent = static_cast<float>(exponent);
  return !IS_COMMON_EXPONENT(exponent) ? MAP_uncommon_power
         : exponent == 2               ? MAP_square
         : exponent == 3               ? MAP_cube
         : exponent == 0.5             ? MAP_root
         : exponent == -1              ? MAP_cinv
                                       : MAP_pow;
}
