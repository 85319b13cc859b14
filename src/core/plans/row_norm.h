// Layer and RMS normalization of contiguous rows, forward or backward.
#pragma once

#include "core/base/dtype.h"
#include "core/plans/norm.h"

// There is at least one element. What is written overlaps nothing else.
typedef struct {
  bool centered;                // false for RMS, whose mean is 0
  Dtype dtype, parameter_dtype; // the second is the first, or its compute dtype
  int64_t rows, columns;
  double epsilon;
  const void *input, *weight, *bias;     // either parameter may be NULL
  const void *gradient;                  // of the output; NULL on the way forward
  void *result;                          // the output, or the input's gradient
  void *statistics;                      // of each row: written forward, and read backward
  void *weight_gradient, *bias_gradient; // in the compute dtype; both may be NULL

  // A graph's neighbouring steps, with the bits that they would give apart. Only for float32.
  Dtype narrow_dtype;      // of 16 bits
  bool gradient_is_narrow; // it has that dtype
  const void *addend;      // is added to the input's gradient, and may be `result`
  void *narrow_result;     // the result converted; if given, `result` may be NULL
} RowNormPlan;

// A backend may decline such a plan.
static inline bool row_norm_has_neighbours(const RowNormPlan *plan) {
  return plan->gradient_is_narrow || plan->addend || plan->narrow_result;
}
