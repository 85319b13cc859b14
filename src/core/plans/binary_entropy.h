// The binary cross-entropy of each logit against a probability.
#pragma once

#include <math.h>

#include "core/base/dtype.h"
#include "core/plans/shared.h"

// Three contiguous vectors that do not overlap, of float32 or float64. `count` is at least 1.
typedef struct {
  Dtype dtype;
  int64_t count;
  const void *logits, *targets;
  void *losses;
} BinaryEntropyPlan;

SHARED_FUNCTION bool is_probability(double y) { return y >= 0 && y <= 1; }

// For float or double. The first is the chance of the class that x speaks against; where that is
// 0, an infinite x costs nothing.
#define BINARY_WRONG(x, y) ((x) > 0 ? 1 - (y) : (y))
#define BINARY_ENTROPY(x, y) \
  (log1p(exp(-fabs(x))) + (BINARY_WRONG(x, y) == 0 ? 0 : BINARY_WRONG(x, y) * fabs(x)))
