// Cross products of LINE_INPUT and LINE_EXTRA, whose lines have a length of 3.
#pragma once

#include <math.h>

#include "core/base/dtype.h"
#include "core/plans/lines.h"
#include "core/plans/shared.h"

// An operand overlaps the result only by being the very same elements.
typedef struct {
  Dtype dtype;
  Lines lines;
} CrossPlan;

// a·b - c·d. An fma is a product that no compiler fuses with the sum, so equal products cancel.
SHARED_FUNCTION double cross_reals(double a, double b, double c, double d) {
  return fma(a, b, -0.0) - fma(c, d, -0.0);
}

SHARED_FUNCTION int64_t cross_integers(uint64_t a, uint64_t b, uint64_t c, uint64_t d) {
  return (int64_t)(a * b - c * d);
}
