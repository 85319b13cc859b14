// Multinomial sampling on the CPU.
#include "core/plans/multinomial.h"

#include <stdatomic.h>

#include "cpu/convert.h"
#include "cpu/operations.h"
#include "cpu/parallel.h"

typedef struct {
  const MultinomialPlan *plan;
  _Atomic int64_t *first_bad_row;
} Args;

static void do_items(const void *context, int64_t first, int64_t end) {
  const Args *args = context;
  const MultinomialPlan plan = *args->plan;
  int64_t bad = INT64_MAX;
  for (int64_t item = first; item < end;)
    for (int64_t row = item / plan.per_row; item < least(end, (row + 1) * plan.per_row); item++)
      if (!multinomial_item(&plan, item, row)) bad = least(bad, row);
  int64_t known = *args->first_bad_row;
  while (bad < known && !atomic_compare_exchange_weak(args->first_bad_row, &known, bad)) continue;
}

static Status multinomial(const Launch *launch, const void *untyped) {
  const MultinomialPlan *plan = untyped;
  _Atomic int64_t bad = INT64_MAX;
  parallel_for(plan->items, 64 * (double)plan->items, do_items, &(Args){plan, &bad});
  if (bad < INT64_MAX && !launch->fault->raised)
    *launch->fault = (Fault){bad + 1, weights_needed(plan), FAULT_WEIGHTS};
  return STATUS_OK;
}

const Operation cpu_multinomial = {multinomial, .may_fault = any_plan};
