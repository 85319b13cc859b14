// Under autocast a norm in float32 lies between products in 16 bits, and on a residual path. It
// does those conversions, and the sum of the two gradients, itself.
#include "core/graph/folding.h"
#include "core/plans/copy.h"

// The step, if it converts as many packed elements as the norm has between those dtypes.
static const CopyPlan *conversion(const Pair *pair, const Step *step, const RowNormPlan *plan,
                                  bool narrows) {
  const CopyPlan *copy = (const CopyPlan *)step->plan;
  if (!STEP_IS(pair->sequence, step, copy) ||
      !packed_walk(pair->sequence, step, plan->rows * plan->columns))
    return NULL;
  Dtype narrow = narrows ? copy->to : copy->from, wide = narrows ? copy->from : copy->to;
  bool agrees = !(plan->gradient_is_narrow || plan->narrow_result) || plan->narrow_dtype == narrow;
  bool is_apart =
      step_block_at(pair->sequence, step, copy->walk.data[narrows ? 0 : 1]) != pair->link;
  return wide == DTYPE_FLOAT32 && dtype_size(narrow) == 2 && agrees && is_apart ? copy : NULL;
}

static bool reads_link(const Pair *pair, const Step *norm, const RowNormPlan *plan) {
  const void *const read[] = {plan->input, plan->weight, plan->bias, plan->statistics,
                              norm == pair->first ? plan->gradient : plan->result};
  for (size_t i = 0; i < sizeof read / sizeof *read; i++)
    if (step_block_at(pair->sequence, norm, read[i]) == pair->link) return true;
  return false;
}

static bool take_widening(const Pair *pair, RowNormPlan *plan) {
  const CopyPlan *copy = conversion(pair, pair->first, plan, false);
  if (!copy || copy->walk.data[0] != plan->gradient || pair->is_seen ||
      step_block_at(pair->sequence, pair->second, plan->addend) == pair->link)
    return false;
  plan->gradient = copy->walk.data[1];
  plan->gradient_is_narrow = true;
  plan->narrow_dtype = copy->from;
  return true;
}

static bool take_narrowing(const Pair *pair, RowNormPlan *plan) {
  const CopyPlan *copy = conversion(pair, pair->second, plan, true);
  if (!copy || copy->walk.data[1] != plan->result) return false;
  plan->narrow_result = copy->walk.data[0];
  plan->narrow_dtype = copy->to;
  if (!pair->is_seen && !plan->gradient) plan->result = NULL;
  return true;
}

static bool take_sum(const Pair *pair, RowNormPlan *plan) {
  const MapPlan *map = (const MapPlan *)pair->second->plan;
  void *other = NULL;
  if (!plan->gradient || plan->addend ||
      !maps_packed(pair, plan->result, plan->dtype, plan->rows * plan->columns, &other) ||
      map->op != MAP_add || (pair->is_seen && map->walk.data[0] != plan->result))
    return false;
  plan->addend = other;
  plan->result = map->walk.data[0];
  return true;
}

bool fold_into_row_norm(const Pair *pair, Folded *folded) {
  const Step *norm = STEP_IS(pair->sequence, pair->first, row_norm) ? pair->first : pair->second;
  if (!STEP_IS(pair->sequence, norm, row_norm)) return false;
  *folded = (Folded){
      norm->operation, sizeof(RowNormPlan), {.row_norm = *(const RowNormPlan *)norm->plan}};
  RowNormPlan *plan = &folded->plan.row_norm;
  if (plan->dtype != DTYPE_FLOAT32 || plan->narrow_result) return false;
  if (reads_link(pair, norm, plan)) return false;
  return norm == pair->second ? take_widening(pair, plan)
                              : take_narrowing(pair, plan) || take_sum(pair, plan);
}
