// One element of a PoolingPlan's result. The CPU and the GPU run this same code.
//
// The including file defines `Source`, the type `Real` that it computes in, `source_at(source,
// offset)`, and GENERIC, which in C++ makes a function a template over the first two.
#pragma once

#include <math.h>

#include "core/plans/pooling.h"
#include "core/plans/shared.h"

// Most windows are two or three long, and unrolling those costs more than it saves.
#ifdef __CUDACC__
#define FOR_SPAN(i, span) _Pragma("unroll 1") for (int i = (span).first; (i) < (span).end; (i)++)
#else
#define FOR_SPAN(i, span) for (int i = (span).first; (i) < (span).end; (i)++)
#endif

typedef struct {
  int first, end;
} Span;

SHARED_FUNCTION Span span_within(int64_t first, int64_t end, int length) {
  Span span = {(int)(first > 0 ? first : 0), (int)(end < length ? end : length)};
  return span;
}

SHARED_FUNCTION int window_start(const PoolingAxis *axis, int output) {
  return output * axis->stride - axis->padding;
}

SHARED_FUNCTION Span window_inputs(const PoolingAxis *axis, int output) {
  int start = window_start(axis, output);
  return span_within(start, start + axis->size, axis->input);
}

// The padding counts, but not what a last window has beyond it.
SHARED_FUNCTION int window_length(const PoolingAxis *axis, int output) {
  int room = axis->input + axis->padding - window_start(axis, output);
  return room < axis->size ? room : axis->size;
}

SHARED_FUNCTION int window_place(const PoolingAxis *axes, int row, int column, int r, int c) {
  return (r - window_start(&axes[0], row)) * axes[1].size + c - window_start(&axes[1], column);
}

SHARED_FUNCTION int nearest_input(const PoolingAxis *axis, int output) {
  return (int)((int64_t)output * axis->denominator / axis->numerator);
}

// An output's centre lies `past` / (2 · numerator) beyond that of input `before`. Whole numbers
// keep that exact, however long the axis.
typedef struct {
  int before, past;
} Centre;

SHARED_FUNCTION Centre bilinear_centre(const PoolingAxis *axis, int output) {
  int64_t unit = 2 * (int64_t)axis->numerator;
  int64_t at = (2 * (int64_t)output + 1) * axis->denominator - axis->numerator;
  if (at < 0) at = 0;
  Centre centre = {(int)(at / unit), 0};
  if (centre.before < axis->input - 1) centre.past = (int)(at - centre.before * unit);
  return centre;
}

// In units of 1 / (2 · numerator).
SHARED_FUNCTION int bilinear_weight(const PoolingAxis *axis, Centre centre, int input) {
  return input == centre.before ? 2 * axis->numerator - centre.past : centre.past;
}

// The first output whose nearest input, or whose bilinear `before`, is this input or a later one.
SHARED_FUNCTION int64_t first_output(PoolingKind kind, const PoolingAxis *axis, int64_t input) {
  int64_t p = axis->numerator, q = axis->denominator;
  if (input <= 0) return 0;
  return kind == UPSAMPLE_NEAREST ? (input * p + q - 1) / q
                                  : ((2 * input + 1) * p + q - 1) / (2 * q);
}

// The outputs that read an input.
SHARED_FUNCTION Span readers(PoolingKind kind, const PoolingAxis *axis, int input) {
  if (kind == UPSAMPLE_NEAREST || kind == UPSAMPLE_BILINEAR)
    return span_within(first_output(kind, axis, input - (kind == UPSAMPLE_BILINEAR)),
                       first_output(kind, axis, input + 1), axis->output);
  int padded = input + axis->padding;
  return span_within(padded < axis->size ? 0 : (padded - axis->size) / axis->stride + 1,
                     padded / axis->stride + 1, axis->output);
}

// Where an element of the result is.
typedef struct {
  int64_t plane;  // counting those of all the images
  int64_t offset; // of that plane in the source
  int row, column;
} Pixel;

SHARED_FUNCTION int64_t source_offset(const PoolingPlan *plan, Pixel pixel, int row, int column) {
  return pixel.offset + row * plan->stride[IMAGE_HEIGHT] + column * plan->stride[IMAGE_WIDTH];
}

SHARED_FUNCTION int32_t *winner_of(const PoolingPlan *plan, Pixel pixel, int row, int column) {
  return plan->winners + (pixel.plane * plan->axis[0].output + row) * plan->axis[1].output + column;
}

// The first of equal values wins, and NaN beats all.
GENERIC Real window_max(const PoolingPlan *plan, Source source, Pixel pixel) {
  Span rows = window_inputs(&plan->axis[0], pixel.row),
       columns = window_inputs(&plan->axis[1], pixel.column);
  Real largest = -INFINITY;
  int winner = window_place(plan->axis, pixel.row, pixel.column, rows.first, columns.first);
  FOR_SPAN(r, rows)
  FOR_SPAN(c, columns) {
    Real value = source_at(source, source_offset(plan, pixel, r, c));
    if (!(value > largest || value != value)) continue;
    largest = value;
    winner = window_place(plan->axis, pixel.row, pixel.column, r, c);
  }
  if (plan->winners) *winner_of(plan, pixel, pixel.row, pixel.column) = winner;
  return largest;
}

// Rows are summed apart, which keeps the rounding of a large window small.
GENERIC Real window_average(const PoolingPlan *plan, Source source, Pixel pixel) {
  Span rows = window_inputs(&plan->axis[0], pixel.row),
       columns = window_inputs(&plan->axis[1], pixel.column);
  Real sum = 0;
  FOR_SPAN(r, rows) {
    Real line = 0;
    FOR_SPAN(c, columns)
    line += source_at(source, source_offset(plan, pixel, r, c));
    sum += line;
  }
  return sum / (Real)(window_length(&plan->axis[0], pixel.row) *
                      window_length(&plan->axis[1], pixel.column));
}

// A neighbour with a weight of 0 is not read, so that an infinity there gives no NaN.
GENERIC Real interpolate(const PoolingPlan *plan, Source source, Pixel pixel) {
  const PoolingAxis *down = &plan->axis[0], *across = &plan->axis[1];
  Centre row = bilinear_centre(down, pixel.row), column = bilinear_centre(across, pixel.column);
  Real sum = 0, unit = 1 / (4 * (Real)down->numerator * (Real)across->numerator);
  for (int r = row.before; r <= row.before + (row.past > 0); r++)
    for (int c = column.before; c <= column.before + (column.past > 0); c++)
      sum += (Real)bilinear_weight(down, row, r) * (Real)bilinear_weight(across, column, c) * unit *
             source_at(source, source_offset(plan, pixel, r, c));
  return sum;
}

// What the gradient of output (r, c) adds to that of the input at `pixel`, which it reads.
GENERIC Real contribution(PoolingKind kind, const PoolingPlan *plan, Source source, Pixel pixel,
                          int r, int c) {
  const PoolingAxis *down = &plan->axis[0], *across = &plan->axis[1];
  Real gradient = source_at(source, source_offset(plan, pixel, r, c));
  if (kind == UPSAMPLE_NEAREST) return gradient;
  if (kind == POOL_AVERAGE)
    return gradient / (Real)(window_length(down, r) * window_length(across, c));
  if (kind == POOL_MAX) {
    int place = window_place(plan->axis, r, c, pixel.row, pixel.column);
    return *winner_of(plan, pixel, r, c) == place ? gradient : 0;
  }
  Real weight = (Real)bilinear_weight(down, bilinear_centre(down, r), pixel.row) *
                (Real)bilinear_weight(across, bilinear_centre(across, c), pixel.column);
  return weight == 0 ? 0
                     : weight / (4 * (Real)down->numerator * (Real)across->numerator) * gradient;
}

GENERIC Real pooled_backward(PoolingKind kind, const PoolingPlan *plan, Source source,
                             Pixel pixel) {
  Span rows = readers(kind, &plan->axis[0], pixel.row),
       columns = readers(kind, &plan->axis[1], pixel.column);
  Real sum = 0;
  FOR_SPAN(r, rows) {
    Real line = 0;
    FOR_SPAN(c, columns)
    line += contribution(kind, plan, source, pixel, r, c);
    sum += line;
  }
  return sum;
}

GENERIC Real pooled_forward(PoolingKind kind, const PoolingPlan *plan, Source source, Pixel pixel) {
  if (kind == POOL_MAX) return window_max(plan, source, pixel);
  if (kind == POOL_AVERAGE) return window_average(plan, source, pixel);
  if (kind == UPSAMPLE_BILINEAR) return interpolate(plan, source, pixel);
  return source_at(source, source_offset(plan, pixel, nearest_input(&plan->axis[0], pixel.row),
                                         nearest_input(&plan->axis[1], pixel.column)));
}
