// The negative log-likelihood and its gradient on the CPU.
#include "core/plans/likelihood.h"

#include "cpu/operations.h"
#include "cpu/reals.h"

static double weight_of(const LikelihoodPlan *plan, int64_t target) {
  return plan->weight ? load_real(compute_dtype(plan->dtype), plan->weight, target - 1) : 1;
}

static Status likelihood(const Launch *launch, const void *untyped) {
  const LikelihoodPlan *plan = untyped;
  double sum = 0, total = 0;
  for (int64_t nth = 0; nth < plan->count; nth++) {
    int64_t target = plan->targets[nth];
    if (target == plan->ignored) continue;
    if (!is_class(plan, target)) {
      if (!launch->fault->raised) *launch->fault = (Fault){target, plan->classes, FAULT_CLASS};
      return STATUS_OK;
    }
    double weight = weight_of(plan, target);
    total += weight;
    if (plan->scores && weight != 0)
      sum += weight * load_real(plan->dtype, plan->scores, score_offset(plan, nth, target));
  }
  double slope = likelihood_slope(plan, total);
  if (plan->scores) {
    store_real(slope * sum + 0, plan->dtype, plan->result, 0);
    store_real(total, plan->dtype, plan->result, 1);
    return STATUS_OK;
  }
  for (int64_t nth = 0; nth < plan->count; nth++) {
    int64_t target = plan->targets[nth];
    if (target != plan->ignored)
      store_real(slope * weight_of(plan, target), plan->dtype, plan->result,
                 score_offset(plan, nth, target));
  }
  return STATUS_OK;
}

const Operation cpu_likelihood = {likelihood, .may_fault = any_plan};
