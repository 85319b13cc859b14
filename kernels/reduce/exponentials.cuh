// The fold of softmax and logSumExp.
#pragma once

#include "kernels/reduce/folds.cuh"

// Inlined many times over, its constants would crowd the elements out of the registers.
inline __device__ __noinline__ double outlined_exp(double x) { return exp(x); }

template <typename T> __device__ Compute<T> exp_for(Compute<T> x) {
  if constexpr (sizeof(T) < sizeof(float))
    return __expf(x); // the hardware's approximation is far finer than 16 bits
  else if constexpr (sizeof(T) == sizeof(float))
    return expf(x);
  else
    return outlined_exp(x);
}

// The sum of exp(x - pivot) is 1 + rest. The pivot is an element, and its own term is kept apart,
// since that would swamp what the logarithm of a dominant element consists of.
template <typename V> struct Exponentials {
  V pivot;
  double rest;
};

template <typename V> struct ExponentialsFold {
  using State = Exponentials<V>;
  Recipe recipe;

  // The pivot is finite, so that -∞ adds 0 and not NaN.
  __device__ State empty() const { return {LOWEST_FINITE<V>, -1}; }
  __device__ State merge(State a, State b) const {
    State high = a.pivot > b.pivot ? a : b, low = a.pivot > b.pivot ? b : a;
    double factor = exp_for<V>(low.pivot == high.pivot ? 0 : low.pivot - high.pivot);
    return {high.pivot, high.rest + low.rest * factor + factor};
  }
  __device__ double value(State sum) const { return sum.pivot + log1p(sum.rest); }
};

// The pivot follows the maximum only in strides, since each move rounds the whole sum.
template <typename V, typename T, int Count>
__device__ void add_pack(const ExponentialsFold<V> &, Exponentials<V> &state,
                         Loaded<T, Count> loaded, int) {
  V largest = loaded[0], sum = 0;
#pragma unroll
  for (int lane = 1; lane < Count; lane++) largest = fmax(largest, loaded[lane]);
  // Beside +∞, only a NaN makes a difference.
  if (fmax(largest, state.pivot) == INFINITY) {
    state = {INFINITY, state.rest * 0};
#pragma unroll
    for (int lane = 0; lane < Count; lane++)
      if (isnan(loaded[lane])) state.rest = NAN;
    return;
  }
  bool awaits_pivot = largest - state.pivot > 1;
  if (awaits_pivot) state = {largest, (1 + state.rest) * exp_for<V>(state.pivot - largest)};
#pragma unroll
  for (int lane = 0; lane < Count; lane++) {
    V shifted = loaded[lane] - state.pivot, term = exp_for<T>(shifted);
    if (awaits_pivot && shifted == 0)
      awaits_pivot = false;
    else
      sum += term;
  }
  state.rest += sum;
}
