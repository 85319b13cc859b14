// Binary cross-entropy on the CPU.
#include "core/plans/binary_entropy.h"

#include "cpu/operations.h"
#include "cpu/parallel.h"
#include "cpu/reals.h"

static void measure(const void *untyped, int64_t first, int64_t end) {
  const BinaryEntropyPlan *plan = untyped;
  for (int64_t i = first; i < end; i++) {
    double x = load_real(plan->dtype, plan->logits, i),
           y = load_real(plan->dtype, plan->targets, i);
    store_real(BINARY_ENTROPY(x, y), plan->dtype, plan->losses, i);
  }
}

static Status binary_entropy(const Launch *launch, const void *untyped) {
  const BinaryEntropyPlan *plan = untyped;
  parallel_for(plan->count, 64.0 * (double)plan->count, measure, plan);
  for (int64_t i = 0; i < plan->count && !launch->fault->raised; i++)
    if (!is_probability(load_real(plan->dtype, plan->targets, i)))
      *launch->fault = (Fault){i + 1, .raised = FAULT_CHANCE};
  return STATUS_OK;
}

const Operation cpu_binary_entropy = {binary_entropy, .may_fault = any_plan};
