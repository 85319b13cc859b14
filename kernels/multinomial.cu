// The kernels of multinomial sampling, one for each step in core/plans/multinomial.h.
#include "kernels/common/fault.cuh"
#include "kernels/common/walk.cuh"
#include "kernels/statistics.h"

namespace {

template <MultinomialStep Step>
__global__ void __launch_bounds__(WALK_THREADS)
    do_step(MultinomialPlan plan, Divisor per_row, Fault *fault) {
  grid_dependency_wait();
  int64_t item = walk_item();
  if (item >= plan.items) return;
  plan.step = Step; // so that each step needs only its own registers
  int64_t row = per_row.divide(item);
  if (!multinomial_item(&plan, item, row))
    raise_fault(fault, FAULT_WEIGHTS, row + 1, weights_needed(&plan));
}

} // namespace

cudaError_t launch_multinomial(const MultinomialPlan *plan, Fault *fault, cudaStream_t stream) {
  static constexpr decltype(&do_step<MULTINOMIAL_TOTAL>) kernels[] = {
      do_step<MULTINOMIAL_TOTAL>, do_step<MULTINOMIAL_SEARCH>, do_step<MULTINOMIAL_RACE>,
      do_step<MULTINOMIAL_VERIFY>};
  return launch_dependent(kernels[plan->step], walk_grid(plan->items), stream, *plan,
                          Divisor(plan->per_row), fault);
}
