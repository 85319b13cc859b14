// What the elementwise kernels share: their operands, and applying a formula to a few elements.
#pragma once

#include "kernels/common/fault.cuh"
#include "kernels/common/strided.cuh"
#include "kernels/map/special_cases.cuh"

template <MapOp Op, typename T>
constexpr bool is_defined = Formula<Op>::domain != (is_integer<T> ? MAP_FLOATS : MAP_INTEGERS);

template <MapOp Op, typename T>
using ResultOf = std::conditional_t<Formula<Op>::domain == MAP_COMPARISON, uint8_t, T>;

template <typename T> struct MapOperands {
  void *result;
  const void *input[MAP_INPUTS]; // NULL for a constant
  Compute<T> constant[MAP_INPUTS], scale;
  Fault *fault;
  bool is_bytes[MAP_INPUTS];

  MapOperands(const MapPlan &plan, Fault *fault_, const Origin &origin = {})
      : result(static_cast<char *>(plan.walk.data[0]) +
               origin.offset[0] * dtype_size(plan.result_dtype)),
        scale(scalar_as<Compute<T>>(plan.scale)), fault(fault_) {
    for (int i = 0; i < MAP_INPUTS; i++) {
      input[i] = static_cast<const char *>(plan.walk.data[i + 1]) +
                 origin.offset[i + 1] * dtype_size(map_input_dtype(&plan, i));
      constant[i] = scalar_as<Compute<T>>(plan.constant[i]);
      is_bytes[i] = plan.is_bytes[i];
    }
  }
};

// Applies the operation to `input(i, lane)`. Only the lanes from `begin` to `end` exist.
template <MapOp Op, typename Result, typename V, int Lanes, typename Input>
__device__ __forceinline__ void apply_lanes(Result (&results)[Lanes], Input input, V scale,
                                            int begin, int end, Fault *fault) {
  bool faults = false;
#pragma unroll
  for (int lane = 0; lane < Lanes; lane++) {
    V a = input(0, lane), b = input(1, lane), c = input(2, lane);
    if constexpr (is_integer<V>)
      faults |= lane >= begin && lane < end &&
                divides_by_zero(Op == MAP_byte_quotient || Op == MAP_byte_modulus ? MAP_div : Op, a,
                                b, c);
    V value = Formula<Op>::apply(a, b, c, scale);
    // Converting a float to a byte would take a slow instruction.
    results[lane] = Formula<Op>::domain == MAP_COMPARISON ? convert<Result>(uint8_t{value != 0})
                                                          : convert<Result>(value);
  }
  if (faults) raise_fault(fault, FAULT_DIVISION);
}
