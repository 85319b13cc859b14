// Partial results that need more than one number to stay accurate. Those of any two sets of
// elements can be merged, so each backend divides the work as suits it.
#pragma once

#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>

#include "core/plans/shared.h"

// A product, as fraction × 2^exponent. In a plain double one part could overflow and another
// vanish, and they would merge into NaN.
typedef struct {
  double fraction;
  int64_t exponent;
} Scaled;

OUTLINED_FUNCTION Scaled scaled_merge_extremes(Scaled a, Scaled b) {
  int a_shift = 0, b_shift = 0;
  a.fraction = frexp(a.fraction, &a_shift) * frexp(b.fraction, &b_shift);
  a.exponent += b.exponent + a_shift + b_shift;
  return a;
}

SHARED_FUNCTION Scaled scaled_merge(Scaled a, Scaled b) {
  Scaled product = {a.fraction * b.fraction, a.exponent + b.exponent};
  bool lost = fabs(product.fraction) > DBL_MAX || fabs(product.fraction) < DBL_MIN;
  return lost && a.fraction != 0 ? scaled_merge_extremes(a, b) : product;
}

SHARED_FUNCTION double scaled_value(Scaled product) {
  const int64_t beyond = 4096, exponent = product.exponent;
  if (exponent == 0) return product.fraction;
  return ldexp(product.fraction,
               (int)(exponent > beyond ? beyond : (exponent < -beyond ? -beyond : exponent)));
}

// The sums of deviations from a pivot, and of their squares. Little cancels in the variance as long
// as the pivot is near the mean.
typedef struct {
  double pivot, sum, squares;
  int64_t count;
} Moments;

SHARED_FUNCTION Moments moments_add(Moments moments, double value) {
  double deviation = value - moments.pivot;
  moments.sum += deviation;
  moments.squares += deviation * deviation;
  moments.count++;
  return moments;
}

SHARED_FUNCTION Moments moments_about(Moments moments, double pivot) {
  double shift = moments.pivot - pivot, sum = moments.sum + (double)moments.count * shift;
  Moments moved = {pivot, sum, moments.squares + shift * (moments.sum + sum), moments.count};
  return moved;
}

SHARED_FUNCTION Moments moments_merge(Moments a, Moments b) {
  if (a.count == 0 || b.count == 0) return a.count == 0 ? b : a;
  int64_t count = a.count + b.count;
  double mean = a.pivot + (a.sum + moments_about(b, a.pivot).sum) / (double)count;
  a = moments_about(a, mean);
  b = moments_about(b, mean);
  Moments merged = {mean, a.sum + b.sum, a.squares + b.squares, count};
  return merged;
}

// The sum of squared deviations from the mean.
SHARED_FUNCTION double moments_value(Moments moments) {
  if (moments.count == 0) return 0;
  if (isinf(moments.squares) && isfinite(moments.sum)) return INFINITY;
  double spread = moments.squares - moments.sum * (moments.sum / (double)moments.count);
  return spread < 0 ? 0 : spread;
}

// A sum of squares at three scales, of which one always stays in range.
typedef struct {
  double plain, magnified, shrunk;
} Squares;

#define SQUARES_SCALE 0x1p600

SHARED_FUNCTION bool squares_in_range(double plain) { return plain > 0x1p-900 && plain <= DBL_MAX; }

SHARED_FUNCTION Squares squares_merge(Squares a, Squares b) {
  Squares merged = {a.plain + b.plain, a.magnified + b.magnified, a.shrunk + b.shrunk};
  return merged;
}

SHARED_FUNCTION Squares squares_of(double value) {
  double magnified = value * SQUARES_SCALE, shrunk = value * (1 / SQUARES_SCALE);
  Squares squares = {value * value, magnified * magnified, shrunk * shrunk};
  return squares;
}

// The 2-norm.
SHARED_FUNCTION double squares_value(Squares squares) {
  if (squares_in_range(squares.plain)) return sqrt(squares.plain);
  return squares.plain > 1 ? sqrt(squares.shrunk) * SQUARES_SCALE
                           : sqrt(squares.magnified) * (1 / SQUARES_SCALE);
}

// The sum of (|x| / scale)^p, where `scale` is the magnitude that makes the largest term 1.
typedef struct {
  double scale, sum;
} Powers;

SHARED_FUNCTION Powers powers_of_nothing(double p) {
  Powers none = {p > 0 ? 0 : INFINITY, 0};
  return none;
}

OUTLINED_FUNCTION double power_of_ratio(double a, double b, double p) {
  if (a == b) return 1;
  double ratio = a / b, square = ratio * ratio;
  return p == 3 ? square * ratio : p == 4 ? square * square : pow(ratio, p);
}

SHARED_FUNCTION Powers powers_merge(Powers a, Powers b, double p) {
  bool b_leads = isnan(b.scale) || (p > 0 ? b.scale > a.scale : b.scale < a.scale);
  Powers leader = b_leads ? b : a, other = b_leads ? a : b;
  if (!isinf(p)) leader.sum += other.sum * power_of_ratio(other.scale, leader.scale, p);
  return leader;
}

// The p-norm.
SHARED_FUNCTION double powers_value(Powers powers, double p) {
  if (isinf(p) || powers.scale == 0 || isinf(powers.scale)) return powers.scale;
  return powers.scale * power_of_ratio(powers.sum, 1, 1 / p);
}
