// The steps of drawing positions in proportion to each row's weights. Each step is one function of
// an item's number, which the CPU and the GPU both run.
#pragma once

#include <math.h>

#include "core/base/dtype.h"
#include "core/plans/shared.h"

// Rows are summed in segments of this length, so that the running totals take little memory.
enum { SEGMENT_LENGTH = 8 };

// With replacement: TOTAL, a running sum, and SEARCH. Without: RACE, a sort, and VERIFY.
typedef enum {
  MULTINOMIAL_TOTAL,  // `numbers` = each segment's sum, or NaN for a bad weight
  MULTINOMIAL_SEARCH, // `drawn` = where in the running totals, `numbers`, the `shares` fall
  MULTINOMIAL_RACE,   // `numbers`, exponential times, become arrivals at the rate of each weight
  MULTINOMIAL_VERIFY, // `drawn` is checked by `numbers`, the first `count` arrivals of each row
} MultinomialStep;

// All is contiguous. A row that cannot be drawn from draws 0, and is a FAULT_WEIGHTS.
typedef struct {
  MultinomialStep step;
  int64_t items, per_row; // the elements that the step writes
  int64_t length;         // of a row of weights
  bool are_doubles;       // the weights; otherwise floats
  const void *weights;
  const double *largest; // of each row of doubles, by which sums are kept in range
  double *numbers;
  const double *shares; // uniform numbers
  int64_t *drawn;
} MultinomialPlan;

SHARED_FUNCTION int64_t count_segments(int64_t length) {
  return (length + SEGMENT_LENGTH - 1) / SEGMENT_LENGTH;
}

// NaN for a bad one.
SHARED_FUNCTION double weight_at(const MultinomialPlan *plan, int64_t row, int64_t position) {
  if (position >= plan->length) return 0;
  int64_t at = row * plan->length + position;
  double weight =
      plan->are_doubles ? ((const double *)plan->weights)[at] : ((const float *)plan->weights)[at];
  if (!(weight >= 0 && weight < INFINITY)) return NAN;
  return plan->largest ? weight / plan->largest[row] : weight;
}

SHARED_FUNCTION double segment_total(const MultinomialPlan *plan, int64_t row, int64_t segment) {
  double total = 0;
  for (int i = 0; i < SEGMENT_LENGTH; i++)
    total += weight_at(plan, row, segment * SEGMENT_LENGTH + i);
  return total;
}

// Counts from 1.
SHARED_FUNCTION int64_t search_row(const MultinomialPlan *plan, int64_t row, double share) {
  int64_t segments = count_segments(plan->length), segment = 0;
  const double *totals = plan->numbers + row * segments;
  if (!(totals[segments - 1] > 0)) return 0;
  double mark = share * totals[segments - 1];
  for (int64_t left = segments; left > 1; left -= left / 2)
    if (totals[segment + left / 2 - 1] <= mark) segment += left / 2;
  if (segment > 0) mark -= totals[segment - 1];
  // Rounding must not lead to a weight of 0, not even in a segment that has no other.
  for (int64_t found = 0;; segment = (segment > 0 ? segment : segments) - 1) {
    for (int64_t i = segment * SEGMENT_LENGTH; i < (segment + 1) * SEGMENT_LENGTH; i++) {
      double weight = weight_at(plan, row, i);
      if (weight > 0 && (mark >= 0 || !found)) found = i + 1;
      mark -= weight;
    }
    if (found) return found;
  }
}

// A weight of 0 never arrives, and a bad one before all others.
SHARED_FUNCTION double arrival(const MultinomialPlan *plan, double weight, double time) {
  if (!(weight > 0)) return weight == 0 ? INFINITY : -INFINITY;
  return plan->are_doubles ? log(time) - log(weight) : time / weight;
}

// Does the step for one item, which is in this row. False means a fault.
SHARED_FUNCTION bool multinomial_item(const MultinomialPlan *plan, int64_t item, int64_t row) {
  int64_t first = row * plan->per_row;
  double *numbers = plan->numbers;
  switch (plan->step) {
  case MULTINOMIAL_TOTAL: numbers[item] = segment_total(plan, row, item - first); return true;
  case MULTINOMIAL_RACE:
    numbers[item] = arrival(plan, weight_at(plan, row, item - first), numbers[item]);
    return true;
  case MULTINOMIAL_SEARCH: plan->drawn[item] = search_row(plan, row, plan->shares[item]); break;
  case MULTINOMIAL_VERIFY:
    if (isinf(numbers[first]) || isinf(numbers[first + plan->per_row - 1])) plan->drawn[item] = 0;
  }
  return plan->drawn[item] > 0;
}

// The weights above 0 that a row needs.
SHARED_FUNCTION int64_t weights_needed(const MultinomialPlan *plan) {
  return plan->step == MULTINOMIAL_VERIFY ? plan->per_row : 1;
}
