// An activation, or the sum with a residual, is done by the product before it, in its epilogue.
#include "core/graph/folding.h"

static bool has_packed_result(const MatmulPlan *plan) {
  return !plan->widens && !plan->step.result.data && (plan->m == 1 || plan->c.leading == plan->n) &&
         (plan->batch == 1 || plan->c.batch_stride == plan->m * plan->n);
}

static bool reads_link(const Pair *pair, const MatmulPlan *plan) {
  return step_block_at(pair->sequence, pair->first, plan->a.data) == pair->link ||
         step_block_at(pair->sequence, pair->first, plan->b.data) == pair->link ||
         step_block_at(pair->sequence, pair->first, plan->bias) == pair->link;
}

bool fold_into_matmul(const Pair *pair, Folded *folded) {
  if (!STEP_IS(pair->sequence, pair->first, matmul)) return false;
  MatmulPlan plan = *(const MatmulPlan *)pair->first->plan;
  const MapPlan *map = (const MapPlan *)pair->second->plan;
  void *other = NULL;
  if (!has_packed_result(&plan) || reads_link(pair, &plan) ||
      !maps_packed(pair, plan.c.data, plan.dtype, plan.batch * plan.m * plan.n, &other) ||
      !matmul_can_step(map->op))
    return false;
  plan.step = (MatmulStep){map->op, plan.c, plan.c};
  plan.step.result.data = map->walk.data[0];
  plan.step.other.data = other;
  if (!pair->is_seen && (plan.beta == 0 || plan.bias)) plan.c = plan.step.result;
  *folded = (Folded){pair->first->operation, sizeof plan, {.matmul = plan}};
  return true;
}
