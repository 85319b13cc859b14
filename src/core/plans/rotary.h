// Rotary position embedding: turns each pair of a row's elements by an angle that grows with the
// row's position.
#pragma once

#include <math.h>

#include "core/base/dtype.h"
#include "core/plans/shared.h"

// Batch × heads × length × size.
typedef struct {
  void *data;
  int64_t batch_stride, head_stride, row_stride;
  int64_t pair_stride, partner_stride; // from one pair to the next, and within a pair
} RotaryOperand;

// Every size is at least 1, and the result overlaps nothing.
typedef struct {
  Dtype dtype;
  int64_t batch, heads, length, pairs;
  RotaryOperand x, out;
  double direction;               // 1, or -1 to turn back
  double log_step;                // log₂ of the ratio of one pair's frequency to the one before
  double offset;                  // the first row's position
  const double *offset_on_device; // if given, in place of `offset`
} RotaryPlan;

SHARED_FUNCTION double rotary_angle(const RotaryPlan *plan, int64_t row, int64_t pair) {
  double offset = plan->offset_on_device ? *plan->offset_on_device : plan->offset;
  return plan->direction * (offset + (double)row) * exp2(plan->log_step * (double)pair);
}

// Where a pair's first element lies.
SHARED_FUNCTION int64_t rotary_index(const RotaryOperand *operand, int64_t batch, int64_t head,
                                     int64_t row, int64_t pair) {
  return batch * operand->batch_stride + head * operand->head_stride + row * operand->row_stride +
         pair * operand->pair_stride;
}
