// Folding each line of a tensor, or all of them together, into one value. Floats are accumulated
// as doubles, and integers in 64 bits.
#pragma once

#include "core/base/dtype.h"
#include "core/plans/folds.h"
#include "core/plans/lines.h"

// The last four are for floats only. Those that both backends merge alike are in folds.h.
typedef enum {
  FOLD_SUM,
  FOLD_PRODUCT,
  FOLD_EXTREME, // the first NaN, or else the first of the largest or smallest elements
  FOLD_MOMENTS,
  FOLD_SQUARES,
  FOLD_POWERS,
  FOLD_EXPONENTIALS, // log Σ exp(x)
} Fold;

// What a sum adds up: for an element x, and for a pair x, y. Norms of pairs are those of x - y.
typedef enum {
  TERM_PLAIN,     // x        x·y
  TERM_MAGNITUDE, // |x|      |x - y|     for floats only
  TERM_NONZERO,   // x ≠ 0    x ≠ y
} Term;

// What is made of the fold's value v.
typedef enum {
  FINISH_AS_IS,
  FINISH_QUOTIENT,         // v / bound
  FINISH_ROOT_OF_QUOTIENT, // √(v / bound)
  FINISH_AT_LEAST,         // v ≥ bound
  FINISH_SHRINKAGE,        // the factor that brings a norm of v within the bound
} Finish;

typedef struct {
  Fold fold;
  Term term;
  Finish finish;
  bool smallest; // for FOLD_EXTREME
  double power;  // for FOLD_POWERS; not 0
  double bound;
} Recipe;

SHARED_FUNCTION double finish_value(Finish finish, double bound, double value) {
  const double margin = 1e-7; // Torch7's
  switch (finish) {
  case FINISH_QUOTIENT: return value / bound;
  case FINISH_ROOT_OF_QUOTIENT: return sqrt(value / bound);
  case FINISH_AT_LEAST: return value >= bound;
  case FINISH_SHRINKAGE: return value > bound ? bound / (value + margin) : 1;
  default: return value;
  }
}

// LINE_EXTRA, if present, receives FOLD_EXTREME's positions as int64, counted from 1. With another
// fold it holds the second element of each pair. What is written overlaps nothing.
typedef struct {
  Recipe recipe;
  Dtype dtype, result_dtype;
  bool whole; // all lines make one result
  Lines lines;
  int64_t lines_each; // on a GPU, so many in succession make one result, if not 0
} ReducePlan;

static inline int64_t lines_per_result(const ReducePlan *plan) {
  return plan->whole ? plan->lines.starts.count : plan->lines_each ? plan->lines_each : 1;
}

static inline bool reduces_pairs(const ReducePlan *plan) {
  return plan->lines.starts.data[LINE_EXTRA] && plan->recipe.fold != FOLD_EXTREME;
}
