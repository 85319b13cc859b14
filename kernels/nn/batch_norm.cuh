// What the two kernels of batch normalization that do a plan's folded work share.
#pragma once

#include "core/plans/channel_norm.h"
#include "kernels/nn/block.cuh"

// Calls `use(step, fetch(step))` for `count` steps, with a batch of loads in flight.
template <int Batch, typename Fetch, typename Use>
__device__ void sweep(int count, bool backwards, Fetch fetch, Use use) {
#pragma unroll 1
  for (int done = 0; done < count; done += Batch) {
    decltype(fetch(0)) batch[Batch];
    auto step = [&](int i) { return backwards ? count - 1 - done - i : done + i; };
#pragma unroll
    for (int i = 0; i < Batch; i++)
      if (done + i < count) batch[i] = fetch(step(i));
#pragma unroll
    for (int i = 0; i < Batch; i++)
      if (done + i < count) use(step(i), batch[i]);
  }
}

// With the roundings of separate operations. `addend` is ignored if the plan has none.
template <typename T>
__device__ float with_folded_work(const ChannelNormPlan &plan, float output, float addend) {
  if (plan.addend) output = convert<float>(convert<T>(output)) + addend;
  return plan.rectifies && convert<float>(convert<T>(output)) < 0 ? 0 : output;
}

// What the backward pass reads at one place.
template <typename T, int Lanes> struct Gradients {
  Loaded<T, Lanes> x, gradient, addend, rectified;

  Gradients() = default;
  template <typename Read>
  __device__ Gradients(const ChannelNormPlan &plan, Read read)
      : x(read(plan.input)), gradient(read(plan.gradient)) {
    if (plan.addend) addend = read(plan.addend);
    if (plan.rectified) rectified = read(plan.rectified);
  }

  __device__ Loaded<T, Lanes> used(const ChannelNormPlan &plan) const {
    Loaded<T, Lanes> outcome;
    store<Lanes>(reinterpret_cast<T *>(&outcome), [&](int lane) {
      float sum = plan.addend ? gradient[lane] + addend[lane] : gradient[lane];
      return !plan.rectified || rectified[lane] > 0 ? sum : 0;
    });
    return outcome;
  }
};
