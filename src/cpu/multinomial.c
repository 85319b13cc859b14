#include "core/plans/multinomial.h"

#include "cpu/operations.h"

static Status multinomial(const Launch *launch, const void *untyped) {
  const MultinomialPlan plan = *(const MultinomialPlan *)untyped;
  for (int64_t row = 0, item = 0; item < plan.items; row++)
    for (; item < (row + 1) * plan.per_row; item++)
      if (!multinomial_item(&plan, item, row) && !launch->fault->raised)
        *launch->fault = (Fault){row + 1, weights_needed(&plan), FAULT_WEIGHTS};
  return STATUS_OK;
}

const Operation cpu_multinomial = {multinomial, .may_fault = any_plan};
