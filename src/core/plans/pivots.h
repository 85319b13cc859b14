// What the pivots of a factorization say about its matrix, in arithmetic that both backends share.
#pragma once

#include <float.h>
#include <math.h>

#include "core/plans/linalg.h"

SHARED_FUNCTION FaultKind cholesky_pivot_fault(double pivot) {
  return !isfinite(pivot) ? FAULT_NOT_FINITE : pivot > 0 ? FAULT_NONE : FAULT_INDEFINITE;
}

// Of a triangle, whose solution divides by it.
SHARED_FUNCTION FaultKind pivot_fault(Dtype dtype, double pivot) {
  bool has_reciprocal = fabs(pivot) > 1 / (dtype == DTYPE_FLOAT32 ? FLT_MAX : DBL_MAX);
  return !isfinite(pivot) ? FAULT_NOT_FINITE : has_reciprocal ? FAULT_NONE : FAULT_SINGULAR;
}

// A singular matrix seldom has a pivot of 0: it has one that is made of rounding errors. So the
// pivot k that lost most to cancellation is weighed against the errors that reach it. Those of
// entry (i, m) reach it times y[i]·x[m], where y·l and u·x are 0 but at k, and y[k] = x[k] = 1. No
// scaling of rows or columns changes the verdict.

SHARED_FUNCTION double epsilon_of(Dtype dtype) {
  return dtype == DTYPE_FLOAT32 ? FLT_EPSILON : DBL_EPSILON;
}

// `cancelled` sums the magnitudes of the terms that were subtracted to leave the pivot. The result
// is 0 if it is not worth weighing, as must be so for nearly all random matrices of any size.
SHARED_FUNCTION float pivot_doubt(const LuResultPlan *plan, double pivot, double cancelled) {
  double least = fmin(2048 * epsilon_of(plan->dtype), 1 / (16 * (double)plan->n));
  return fabs(pivot) < least * cancelled ? (float)(cancelled / fabs(pivot)) : 0;
}

// The sums over m > j of u(j, m)·x[m], of y[m]·l(m, j), and of those terms' squares.
enum { OF_X, OF_Y, OF_X_SQUARES, OF_Y_SQUARES, NULL_SUMS };

SHARED_FUNCTION void add_null_terms(double *sums, double of_x, double of_y) {
  sums[OF_X] += of_x, sums[OF_X_SQUARES] += of_x * of_x;
  sums[OF_Y] += of_y, sums[OF_Y_SQUARES] += of_y * of_y;
}

// The variance that step j adds to the pivot, were each product out by 1 part in 1.
SHARED_FUNCTION double step_variance(const double *sums) {
  return (sums[OF_X_SQUARES] + sums[OF_X] * sums[OF_X]) *
         (sums[OF_Y_SQUARES] + sums[OF_Y] * sums[OF_Y]);
}

SHARED_FUNCTION bool pivot_is_noise(const LuResultPlan *plan, double pivot, double variance) {
  double margin = plan->n <= 8 ? 2 : 4; // longer sums err more
  return isfinite(variance) && fabs(pivot) <= margin * epsilon_of(plan->dtype) * sqrt(variance);
}

// A product that can neither overflow nor underflow: fraction·2^exponent.
typedef struct {
  double fraction;
  int exponent;
} WideProduct;

SHARED_FUNCTION WideProduct wide_multiply(WideProduct product, double factor) {
  int first = 0, second = 0;
  double fraction = frexp(product.fraction * frexp(factor, &first), &second);
  WideProduct result = {fraction, product.exponent + first + second};
  return result;
}

SHARED_FUNCTION double determinant_part(WideProduct product, int part) {
  if (part == DETERMINANT_SIGN) return (product.fraction > 0) - (product.fraction < 0);
  if (part == DETERMINANT_VALUE) return ldexp(product.fraction, product.exponent) + 0.0; // not −0
  return log(2 * fabs(product.fraction)) + (product.exponent - 1) * M_LN2;
}
