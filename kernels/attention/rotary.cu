// The kernel of rotary position embedding (RoPE).
#include "kernels/attention/launchers.h"
#include "kernels/common/element.cuh"
#include "kernels/common/walk.cuh"

// A thread turns one pair of one row in several heads, which share its sine and cosine.
constexpr int HEADS_EACH = 4;

template <typename T>
static __global__ void __launch_bounds__(WALK_THREADS)
    rotary(const __grid_constant__ RotaryPlan plan, Divisor pairs, Divisor length, Divisor groups) {
  int64_t item = walk_item(), line = pairs.divide(item), pair = item - line * plan.pairs;
  int64_t group = length.divide(line), row = line - group * plan.length;
  int64_t batch = groups.divide(group), first_head = (group - batch * groups.value) * HEADS_EACH;
  grid_dependency_wait();
  if (batch >= plan.batch) return;

  const T *from =
      static_cast<const T *>(plan.x.data) + rotary_index(&plan.x, batch, first_head, row, pair);
  T *to = static_cast<T *>(plan.out.data) + rotary_index(&plan.out, batch, first_head, row, pair);
  T x[HEADS_EACH][2];
#pragma unroll
  for (int i = 0; i < HEADS_EACH; i++, from += plan.x.head_stride)
    if (first_head + i < plan.heads) x[i][0] = from[0], x[i][1] = from[plan.x.partner_stride];

  // Whole turns go in float64, or far positions would lose their angles.
  double turns = rotary_angle(&plan, row, pair) * (0.5 * M_1_PI);
  Compute<T> sine, cosine;
  sincospi(static_cast<Compute<T>>(2 * (turns - rint(turns))), &sine, &cosine);
#pragma unroll
  for (int i = 0; i < HEADS_EACH; i++, to += plan.out.head_stride) {
    if (first_head + i >= plan.heads) break;
    auto a = convert<Compute<T>>(x[i][0]), b = convert<Compute<T>>(x[i][1]);
    to[0] = convert<T>(a * cosine - b * sine);
    to[plan.out.partner_stride] = convert<T>(b * cosine + a * sine);
  }
}

cudaError_t launch_rotary(const RotaryPlan *plan, cudaStream_t stream) {
  int64_t groups = ceil_div(plan->heads, HEADS_EACH);
  auto kernel =
      with_float_dtype(plan->dtype, [](auto tag) { return &rotary<typename decltype(tag)::Type>; });
  return launch_dependent(kernel, walk_grid(plan->batch * groups * plan->length * plan->pairs),
                          stream, *plan, Divisor(plan->pairs), Divisor(plan->length),
                          Divisor(groups));
}
