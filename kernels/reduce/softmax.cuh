// Softmax. A row that fits its group's registers is read once, and any other line twice.
#pragma once

#include "kernels/reduce/reduce.cuh"

template <typename T>
__global__ void __launch_bounds__(MAX_BLOCK_THREADS)
    softmax_streamed(const __grid_constant__ Work work, bool logarithm,
                     const Exponentials<Compute<T>> *partials) {
  grid_dependency_wait();
  using V = Compute<T>;
  const ExponentialsFold<V> folder = {};
  ThreadGroup group(work.config);
  Part part(work, group);
  Exponentials<V> total = partials
                              ? merge_stored(folder, group, partials + part.line * gridDim.y,
                                             part.exists ? gridDim.y : 0, true)
                              : group.merge(folder, fold_share<T>(folder, work, group, part), true);
  V rest = isinf(total.pivot) ? NAN : static_cast<V>(total.rest);
  V normalizer = logarithm ? log1p(rest) : 1 / (1 + rest);

  const T *x = part.elements<T>(work, LINE_INPUT);
  T *y = part.elements<T>(work, LINE_RESULT);
  sweep<sizeof(T) < sizeof(double) ? 4 : 2>(
      group, x, part.length, work.config.packed && misalignment(x) == misalignment(y),
      [&](auto lanes, int at) {
        return load<lanes.value>(element_at(lanes, x, work.step[LINE_INPUT], at));
      },
      [&](auto loaded, int at) {
        constexpr int lanes = decltype(loaded)::lanes;
        store<lanes>(element_at(Lanes<lanes>{}, y, work.step[LINE_RESULT], at), [&](int lane) {
          V shifted = loaded[lane] - total.pivot;
          return logarithm ? shifted - normalizer : exp_for<T>(shifted) * normalizer;
        });
      });
}

template <typename V> struct Largest {
  __device__ V empty() const { return LOWEST<V>; }
  __device__ V merge(V a, V b) const { return fmax(a, b); }
};

// A sum of exp(x - largest), with the terms that are 1 kept apart.
template <typename V> struct Terms {
  V ones, rest;

  __device__ Terms empty() const { return {}; }
  __device__ Terms merge(Terms a, Terms b) const { return {a.ones + b.ones, a.rest + b.rest}; }
};

// Each member holds `Held` elements, which it loads `Count` at a time, and perhaps one more from
// before the row's first pack or after its last.
template <typename T, int Held, int Count>
__global__ void __launch_bounds__(MAX_BLOCK_THREADS)
    softmax_held(const __grid_constant__ Work work, bool logarithm) {
  grid_dependency_wait();
  using V = Compute<T>;
  constexpr int loads = Held / Count;
  ThreadGroup group(work.config);
  Part part(work, group);
  const T *x = part.elements<T>(work, LINE_INPUT);
  const int length = work.config.span, head = Count > 1 ? before_packs(x) : 0;
  const int end = head + (length - head) / Count * Count;
  const int first = head + group.member * Count, stride = group.members * Count;
  const int stray_at = group.member < head ? group.member : end + group.member - head;
  const bool has_stray = Count > 1 && stray_at < length;

  // Loads past the end repeat the last elements, and a group with no row reads the first row: with
  // no conditions, all are issued at once.
  V held[loads][Count], stray = Count > 1 ? load<1>(x + min(stray_at, length - 1))[0] : LOWEST<V>;
  V largest = stray;
#pragma unroll
  for (int n = 0; n < loads; n++) {
    auto loaded = load<Count>(x + min(first + n * stride, end - Count));
#pragma unroll
    for (int lane = 0; lane < Count; lane++) largest = fmax(largest, held[n][lane] = loaded[lane]);
  }
  largest = group.merge(Largest<V>{}, largest, true);

  // Leaves in `value` what the result is a linear function of, and adds its term to the sum.
  Terms<V> sum = {};
  auto shift = [&](V &value) {
    V shifted = value - largest, power = exp_for<T>(shifted);
    value = logarithm ? shifted : power;
    if (shifted == 0)
      sum.ones += 1;
    else
      sum.rest += power;
  };
  if (has_stray) shift(stray);
#pragma unroll
  for (int n = 0; n < loads; n++) {
    if (first + n * stride >= end) break;
#pragma unroll
    for (V &value : held[n]) shift(value);
  }
  sum = group.merge(Terms<V>{}, sum, true);
  if (!part.exists) return;

  T *y = part.elements<T>(work, LINE_RESULT);
  V factor = logarithm ? 1 : 1 / (sum.ones + sum.rest);
  V addend = logarithm ? -log1p(sum.ones - 1 + sum.rest) : 0;
  if (has_stray) y[stray_at] = convert<T>(stray * factor + addend);
#pragma unroll
  for (int n = 0; n < loads; n++) {
    if (first + n * stride >= end) break;
    store<Count>(y + first + n * stride, [&](int lane) { return held[n][lane] * factor + addend; });
  }
}

template <typename T>
cudaError_t launch_softmax_of(const SoftmaxPlan &plan, void *scratch, cudaStream_t stream) {
  using V = Compute<T>;
  Work work(plan.lines, divide_softmax(plan));
  const LaunchConfig &config = work.config;
  Grid grid = grid_of(config, work.count);
  if (config.held > 0)
    return launch_dependent(!config.packed ? softmax_held<T, FEW_HELD, 1>
                            : config.held == FEW_HELD
                                ? softmax_held<T, FEW_HELD, PACK_LANES<T>>
                                : softmax_held<T, many_held(sizeof(T)), PACK_LANES<T>>,
                            grid, stream, work, plan.logarithm);
  if (config.parts > 1) {
    cudaError_t error =
        launch_partials<T>(ExponentialsFold<V>{}, plan.lines, plan.dtype, config, scratch, stream);
    if (error != cudaSuccess) return error;
  }
  return launch_dependent(softmax_streamed<T>, grid, stream, work, plan.logarithm,
                          static_cast<const Exponentials<V> *>(scratch));
}
