// Counting elements in bins of equal width.
#pragma once

#include <math.h>

#include "core/base/dtype.h"
#include "core/plans/shared.h"
#include "core/plans/walk.h"

typedef struct {
  double from, to;
} Range;

// Operand 0 of the walk is the elements. A count that the result cannot hold is a FAULT_COUNT.
typedef struct {
  Dtype dtype, result_dtype; // the result's has 4 bytes or more
  int64_t bins;
  Range range;   // if its ends are equal, that of the elements counted takes its place
  Range counted; // finite; elements outside it are left out
  void *result;  // contiguous; it may overlap the elements
  Walk walk;
} HistogramPlan;

SHARED_FUNCTION bool range_holds(Range range, double x) { return x >= range.from && x <= range.to; }

SHARED_FUNCTION Range range_merge(Range a, Range b) {
  Range both = {b.from < a.from ? b.from : a.from, b.to > a.to ? b.to : a.to};
  return both;
}

#define EMPTY_RANGE \
  { INFINITY, -INFINITY }

typedef struct {
  Range range;
  double bins, bins_per_unit;
  double doubt; // within this many bins of an edge, rounding could put an element on the wrong side
  bool is_float32;
} Binning;

SHARED_FUNCTION Binning binning_for(const HistogramPlan *plan, Range range) {
  double bins = (double)plan->bins, per_unit = bins / (range.to - range.from);
  bool is_float32 = plan->dtype == DTYPE_FLOAT32;
  double farthest = fmax(fmax(fabs(range.from), fabs(range.to)), is_float32 ? 0x1p-126 : 0x1p-1022);
  double doubt = (is_float32 ? 0x1p-23 : 0x1p-49) * (bins + farthest * per_unit);
  Binning binning = {range, bins, per_unit, per_unit > 0x1p-1000 ? doubt : 1, is_float32};
  return binning;
}

// The nearest edge decides. As a float32, 0.7 is a little less, but still starts its bin.
OUTLINED_FUNCTION int64_t bin_near_edge(Range range, double bins, bool is_float32, double x) {
  // Dividing last keeps whole numbers exact. Halves, and a factor below 1, cannot overflow.
  int exponent = 0;
  double factor = frexp(bins, &exponent), scale = bins / factor;
  double start = range.from / 2, span = range.to / 2 - start;
  double nearest = round((x / 2 - start) * factor / span * scale);
  // Equal elements span no range, and go in the middle.
  nearest = isnan(nearest) ? floor(bins / 2) : fmin(fmax(nearest, 0.0), bins);
  double edge = (nearest / scale * span / factor + start) * 2;
  bool starts_bin = x >= (is_float32 ? (float)edge : edge);
  return (int64_t)fmin(fmax(starts_bin ? nearest : nearest - 1, 0.0), bins - 1);
}

// From 0, for an element that is counted.
SHARED_FUNCTION int64_t bin_of(const Binning *binning, double x) {
  double place = (x - binning->range.from) * binning->bins_per_unit;
  if (place > 0 && place < binning->bins) {
    int64_t bin = (int64_t)place;
    if (fabs(place - (double)bin - 0.5) < 0.5 - binning->doubt) return bin;
  }
  return bin_near_edge(binning->range, binning->bins, binning->is_float32, x);
}

SHARED_FUNCTION bool holds_count(Dtype dtype, int64_t count) {
  if (dtype == DTYPE_FLOAT32) return (int64_t)(float)count == count;
  return dtype != DTYPE_INT32 || count <= INT32_MAX;
}
