// exp(x) / Σ exp(x) along each line, or its logarithm. A line that holds NaN or +∞, or nothing but
// -∞, gives NaN throughout.
#pragma once

#include "core/base/dtype.h"
#include "core/plans/lines.h"

// Lines are not empty. The result overlaps the input only by being the very same elements.
typedef struct {
  bool logarithm;
  Dtype dtype;
  Lines lines;
} SoftmaxPlan;
