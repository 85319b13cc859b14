// The mean cross-entropy of contiguous rows of logits against class numbers, or its gradient.
#pragma once

#include <math.h>

#include "core/base/dtype.h"
#include "core/plans/shared.h"

// The statistics are one vector of `rows` for each of these, and then the sum of the shares. A row
// that is ignored, or whose class is out of range, has zeros.
enum {
  ROW_LARGEST, // of its logits
  ROW_LOG_SUM, // log Σ exp(logit - largest)
  ROW_SHARE,   // its class's weight
  ROW_MASS,    // the sum of its weighted, smoothed target distribution
  ROW_LOSS,
  ROW_STATISTICS
};

// There is at least one logit. All other floating tensors have the compute dtype.
typedef struct {
  Dtype dtype;
  bool wide_targets; // int64, and not int32
  bool ignores;
  int64_t rows, classes, ignored;
  double smoothing;
  const void *logits, *targets;
  const void *weight;   // of each class; may be NULL
  const void *gradient; // of the loss; NULL on the way forward
  void *result;         // the loss, or the logits' gradient, which has their dtype and may be them
  void *statistics;     // written forward, and read backward
} CrossEntropyPlan;

SHARED_FUNCTION int64_t class_of(const CrossEntropyPlan *plan, int64_t row) {
  return plan->wide_targets ? ((const int64_t *)plan->targets)[row]
                            : ((const int32_t *)plan->targets)[row];
}

SHARED_FUNCTION bool is_ignored(const CrossEntropyPlan *plan, int64_t target) {
  return plan->ignores && target == plan->ignored;
}

SHARED_FUNCTION bool is_counted(const CrossEntropyPlan *plan, int64_t target) {
  return target >= 1 && target <= plan->classes && !is_ignored(plan, target);
}

// For float or double. `kept` is 1 - smoothing, and `spread` is smoothing / classes. `weights` is
// the sum of the classes' weights, and `excess` that of weight·(logit - the target's logit).
#define ENTROPY_MASS(kept, share, spread, weights) ((kept) * (share) + (spread) * (weights))
#define ENTROPY_LOSS(mass, logit, largest, log_sum, spread, excess) \
  ((mass) * -ENTROPY_LOG_PROBABILITY(logit, largest, log_sum) - (spread) * (excess))
// `others` leaves out the target's own term, beside which a sure row's loss would be rounded away.
#define ENTROPY_LOG_SUM(others, logit, largest) \
  ((logit) == (largest) ? log1p(others) : log((others) + exp((logit) - (largest))))
#define ENTROPY_LOG_PROBABILITY(logit, largest, log_sum) ((logit) - (largest) - (log_sum))
// `wanted` is the class's part of the mass.
#define ENTROPY_SLOPE(mass, probability, wanted) ((mass) * (probability) - (wanted))

static inline bool cross_entropy_may_fault(const void *plan) {
  return !((const CrossEntropyPlan *)plan)->gradient;
}
