// The negative log-likelihood of given classes, or its gradient: Torch7's ClassNLLCriterion.
#pragma once

#include "core/base/dtype.h"
#include "core/plans/shared.h"

// The scores are samples × classes × places, and the targets samples × places. All is contiguous,
// and there is at least one score.
typedef struct {
  Dtype dtype;
  bool averages;
  int64_t count, classes, places; // `count` is of the targets
  int64_t ignored;
  const int64_t *targets;
  const void *weight; // of each class, in the compute dtype; may be NULL
  const void *scores; // NULL on the way backward
  // The loss and then the sum of the weights. Or the scores' gradient, which must hold zeros: only
  // the targets' entries are written.
  void *result;
} LikelihoodPlan;

SHARED_FUNCTION bool is_class(const LikelihoodPlan *plan, int64_t target) {
  return target >= 1 && target <= plan->classes;
}

// Where the score of the nth target lies.
SHARED_FUNCTION int64_t score_offset(const LikelihoodPlan *plan, int64_t nth, int64_t target) {
  return (nth / plan->places * plan->classes + target - 1) * plan->places + nth % plan->places;
}

// What a weighted score adds to the loss. If nothing has a weight, the loss is 0.
SHARED_FUNCTION double likelihood_slope(const LikelihoodPlan *plan, double total_weight) {
  return plan->averages && total_weight != 0 ? -1 / total_weight : -1;
}
