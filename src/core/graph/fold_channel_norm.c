// A batch or group norm does the residual sum and the ReLU that follow it, and its backward pass
// their gradients, since it has each element at hand anyway.
#include "core/graph/folding.h"

enum { ALIGNMENT = 16 }; // less could change the norm's order of summation, and so its bits

static bool is_in_link(const Pair *pair, const void *address) {
  return step_block_at(pair->sequence, pair->second, address) == pair->link;
}

// The step's plan, if it is a sum or that operation, of tensors that are packed like the norm's.
static const MapPlan *sum_or(MapOp op, const Pair *pair, const Step *step,
                             const ChannelNormPlan *norm) {
  const MapPlan *map = (const MapPlan *)step->plan;
  if (!STEP_IS(pair->sequence, step, map) || (map->op != op && map->op != MAP_add) ||
      !packed_walk(pair->sequence, step, norm->samples * norm->channels * norm->places) ||
      map->dtype != norm->dtype || map->scale.real != 1)
    return NULL;
  for (int i = 0; i <= (map->op == MAP_relu ? 1 : 2); i++)
    if (!map->walk.data[i] || (uintptr_t)map->walk.data[i] % ALIGNMENT != 0 ||
        (i > 0 && map->is_bytes[i - 1]))
      return NULL;
  return map;
}

static bool take_follower(const Pair *pair, ChannelNormPlan *plan) {
  const MapPlan *map = sum_or(MAP_relu, pair, pair->second, plan);
  void *other = NULL;
  if (!map || plan->gradient || plan->rectifies || (map->op == MAP_add && plan->addend) ||
      !maps_packed(pair, plan->result, plan->dtype, map->walk.count, &other))
    return false;
  void *result = map->walk.data[0];
  if (result != plan->result && (pair->is_seen || is_in_link(pair, result))) return false;
  plan->result = result;
  plan->rectifies = map->op == MAP_relu;
  if (other) plan->addend = other;
  return true;
}

static bool take_source(const Pair *pair, ChannelNormPlan *plan) {
  const MapPlan *map = sum_or(MAP_reluGradient, pair, pair->first, plan);
  if (!map || map->walk.data[0] != plan->gradient || plan->addend ||
      (plan->gradient_used && (map->op != MAP_add || pair->is_seen)))
    return false;
  const void *others[] = {plan->input,  plan->weight,     plan->bias,
                          plan->result, plan->statistics, plan->rectified};
  for (size_t i = 0; i < sizeof others / sizeof *others; i++)
    if (is_in_link(pair, others[i])) return false;
  if (!plan->gradient_used) {
    plan->gradient_used = map->walk.data[0];
    plan->shows_gradient_used = pair->is_seen;
  }
  plan->gradient = map->walk.data[1];
  *(map->op == MAP_add ? &plan->addend : &plan->rectified) = map->walk.data[2];
  return true;
}

bool fold_into_channel_norm(const Pair *pair, Folded *folded) {
  const Step *norm =
      STEP_IS(pair->sequence, pair->first, channel_norm) ? pair->first : pair->second;
  if (!STEP_IS(pair->sequence, norm, channel_norm)) return false;
  *folded = (Folded){norm->operation,
                     sizeof(ChannelNormPlan),
                     {.channel_norm = *(const ChannelNormPlan *)norm->plan}};
  return (norm == pair->first ? take_follower : take_source)(pair, &folded->plan.channel_norm);
}
