// The elements of a PoolingPlan's result. The CPU and the GPU run this same code.
//
// The including file defines LANES, `Source`, the type `Real` that it computes in, a type `Offset`
// that spans that many planes, `source_at(source, offset)`, and GENERIC, which in C++ makes a
// function a template over the types.
#pragma once

#include <math.h>

#include "core/plans/pooling.h"
#include "core/plans/shared.h"

// Most windows are two or three long, and unrolling those costs more than it saves.
#ifdef __CUDACC__
#define NOT_UNROLLED _Pragma("unroll 1")
#else
#define NOT_UNROLLED
#endif
#define FOR_STEPS(i, span, step) \
  NOT_UNROLLED for (int i = (span).first; (i) < (span).end; (i) += (step))
#define FOR_SPAN(i, span) FOR_STEPS (i, span, 1)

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

SHARED_FUNCTION int window_reach(const PoolingAxis *axis) {
  return (axis->size - 1) * axis->dilation + 1;
}

// A GPU takes some twenty instructions to divide.
SHARED_FUNCTION int strides_in(const PoolingAxis *axis, int distance) {
  return axis->stride <= 2 ? distance >> (axis->stride - 1) : distance / axis->stride;
}

// What part number `part` of `parts` equal ones touches, of `length` positions.
SHARED_FUNCTION Span share_of(int part, int parts, int length) {
  int64_t start = (int64_t)part * length;
  return span_within(start / parts, (start + length + parts - 1) / parts, length);
}

// Where an output's centre lies among the inputs' centres, which are `spacing` apart. Whole numbers
// keep that exact, however long the axis.
SHARED_FUNCTION int spacing(const PoolingAxis *axis) { return 2 * axis->numerator; }

SHARED_FUNCTION int first_centre(const PoolingAxis *axis) {
  return axis->aligns_corners ? 0 : axis->denominator - axis->numerator;
}

SHARED_FUNCTION int64_t centre(const PoolingAxis *axis, int output) {
  int64_t at = (int64_t)(2 * output) * axis->denominator + first_centre(axis);
  int64_t last = (int64_t)(axis->input - 1) * spacing(axis);
  return at < 0 ? 0 : at < last ? at : last;
}

// In units of 1 / `spacing`, for an input that is no further than that from the output.
SHARED_FUNCTION int bilinear_weight(const PoolingAxis *axis, int output, int input) {
  int distance = (int)(centre(axis, output) - (int64_t)input * spacing(axis));
  return spacing(axis) - (distance < 0 ? -distance : distance);
}

// The inputs that an output reads.
SHARED_FUNCTION Span inputs_of(PoolingKind kind, const PoolingAxis *axis, int output) {
  if (kind == UPSAMPLE_NEAREST) {
    int64_t nearest = (int64_t)output * axis->denominator / axis->numerator;
    return span_within(nearest, nearest + 1, axis->input);
  }
  if (kind == UPSAMPLE_BILINEAR) {
    int64_t before = centre(axis, output) / spacing(axis);
    return span_within(before, before + 2, axis->input);
  }
  if (is_adaptive(kind)) return share_of(output, axis->output, axis->input);
  int start = window_start(axis, output), end = start + window_reach(axis);
  if (kind == POOL_MAX && axis->dilation > 1 && start < 0)
    start = axis->dilation - 1 - (-1 - start) % axis->dilation;
  return span_within(start, end, axis->input);
}

// What an average divides by. Even if the padding counts, what a last window has beyond it does
// not.
SHARED_FUNCTION int window_length(PoolingKind kind, const PoolingAxis *axis, int output) {
  if (is_adaptive(kind) || !axis->counts_padding) {
    Span inputs = inputs_of(kind, axis, output);
    return inputs.end - inputs.first;
  }
  int room = axis->input + axis->padding - window_start(axis, output);
  return room < axis->size ? room : axis->size;
}

// The first output whose inputs start at this one or later.
SHARED_FUNCTION int64_t first_output(PoolingKind kind, const PoolingAxis *axis, int64_t input) {
  int64_t p = axis->numerator, q = axis->denominator;
  if (input <= 0) return 0;
  return kind == UPSAMPLE_NEAREST ? (input * p + q - 1) / q
                                  : (2 * input * p - first_centre(axis) + 2 * q - 1) / (2 * q);
}

// The outputs that read an input, and those whose dilated windows step over it.
SHARED_FUNCTION Span outputs_of(PoolingKind kind, const PoolingAxis *axis, int input) {
  if (kind == UPSAMPLE_NEAREST || kind == UPSAMPLE_BILINEAR)
    return span_within(first_output(kind, axis, input - (kind == UPSAMPLE_BILINEAR)),
                       first_output(kind, axis, input + 1), axis->output);
  if (is_adaptive(kind)) return share_of(input, axis->input, axis->output);
  int padded = input + axis->padding, reach = window_reach(axis);
  return span_within(padded < reach ? 0 : strides_in(axis, padded - reach) + 1,
                     strides_in(axis, padded) + 1, axis->output);
}

#define FOR_LANES(lane) for (int lane = 0; (lane) < LANES; (lane)++)

// One position in a few neighbouring channels of the result, since finding what a pixel reads costs
// more than reading it. Lanes past the last channel repeat that.
typedef struct {
  int row, column, last_lane;
  int64_t plane;  // of the first lane, counting those of all the images
  int64_t offset; // of that plane in the source
} Pixels;

SHARED_FUNCTION int64_t groups_of_lanes(const PoolingPlan *plan) {
  return (plan->size[IMAGE_CHANNELS] + LANES - 1) / LANES;
}

SHARED_FUNCTION void place_lanes(const PoolingPlan *plan, int64_t image, int64_t group,
                                 Pixels *pixels) {
  int64_t channel = group * LANES, left = plan->size[IMAGE_CHANNELS] - channel;
  pixels->last_lane = (int)(left < LANES ? left : LANES) - 1;
  pixels->plane = image * plan->size[IMAGE_CHANNELS] + channel;
  pixels->offset = image * plan->stride[IMAGE_BATCH] + channel * plan->stride[IMAGE_CHANNELS];
}

SHARED_FUNCTION int clamped_lane(const Pixels *at, int lane) {
  return lane < at->last_lane ? lane : at->last_lane;
}

// The source begins at the first lane's plane.
GENERIC void read_lanes(const PoolingPlan *plan, Source source, const Pixels *at, int row,
                        int column, Real *values) {
  Offset offset =
      row * (Offset)plan->stride[IMAGE_HEIGHT] + column * (Offset)plan->stride[IMAGE_WIDTH];
  FOR_LANES (lane)
    values[lane] =
        source_at(source, offset + clamped_lane(at, lane) * (Offset)plan->stride[IMAGE_CHANNELS]);
}

#define POSITION(row, column) ((Offset)(row)*plan->axis[1].input + (column) + 1)
#define WINNER(Type, lane, row, column)                                                         \
  (((Type *)plan->winners +                                                                     \
    at->plane * plan->axis[0].output *                                                          \
        plan->axis[1].output)[((Offset)clamped_lane(at, lane) * plan->axis[0].output + (row)) * \
                                  plan->axis[1].output +                                        \
                              (column)])

// The first of equal values wins, and NaN beats all. A dilated window may hold only padding, and
// then has position 0.
GENERIC void find_maxima(PoolingKind kind, const PoolingPlan *plan, Source source, const Pixels *at,
                         Real *largest) {
  const PoolingAxis *down = &plan->axis[0], *across = &plan->axis[1];
  Span rows = inputs_of(kind, down, at->row), columns = inputs_of(kind, across, at->column);
  bool is_empty = rows.first >= rows.end || columns.first >= columns.end;
  Offset winner[LANES];
  FOR_LANES (lane) {
    largest[lane] = -INFINITY;
    winner[lane] = is_empty ? 0 : POSITION(rows.first, columns.first);
  }
  FOR_STEPS (r, rows, down->dilation) {
    FOR_STEPS (c, columns, across->dilation) {
      Real values[LANES];
      read_lanes(plan, source, at, r, c, values);
      FOR_LANES (lane) {
        Real value = values[lane];
        bool wins = value > largest[lane] || value != value;
        largest[lane] = wins ? value : largest[lane];
        winner[lane] = wins ? POSITION(r, c) : winner[lane];
      }
    }
  }
  if (!plan->winners) return;
  if (plan->winner_dtype == DTYPE_INT32)
    FOR_LANES (lane) WINNER(int32_t, lane, at->row, at->column) = (int32_t)winner[lane];
  else
    FOR_LANES (lane) WINNER(int64_t, lane, at->row, at->column) = winner[lane];
}

// Adds to each sum what element (r, c) of the source contributes.
GENERIC void add_terms(PoolingKind kind, bool backward, const PoolingPlan *plan, Source source,
                       const Pixels *at, int r, int c, Real *sum) {
  const PoolingAxis *down = &plan->axis[0], *across = &plan->axis[1];
  Real weight = 1;
  if (takes_average(kind) && backward)
    weight = 1 / ((Real)window_length(kind, down, r) * (Real)window_length(kind, across, c));
  if (kind == UPSAMPLE_BILINEAR) {
    int vertical = backward ? bilinear_weight(down, r, at->row) : bilinear_weight(down, at->row, r);
    int horizontal =
        backward ? bilinear_weight(across, c, at->column) : bilinear_weight(across, at->column, c);
    if (vertical == 0 || horizontal == 0) return; // an infinity there must not give NaN
    weight =
        (Real)vertical * (Real)horizontal * (1 / ((Real)spacing(down) * (Real)spacing(across)));
  }
  Real value[LANES];
  Offset winner[LANES], own = POSITION(at->row, at->column);
  read_lanes(plan, source, at, r, c, value);
  if (takes_maximum(kind) && plan->winner_dtype == DTYPE_INT32)
    FOR_LANES (lane) winner[lane] = WINNER(int32_t, lane, r, c);
  else if (takes_maximum(kind))
    FOR_LANES (lane) winner[lane] = (Offset)WINNER(int64_t, lane, r, c);
  FOR_LANES (lane)
    sum[lane] += !takes_maximum(kind) || winner[lane] == own ? weight * value[lane] : 0;
}

// `kind` and `backward` repeat the plan's, so that they can be constants.
GENERIC void pool_pixels(PoolingKind kind, bool backward, const PoolingPlan *plan, Source source,
                         const Pixels *at, Real *result) {
  if (takes_maximum(kind) && !backward) {
    find_maxima(kind, plan, source, at, result);
    return;
  }
  const PoolingAxis *down = &plan->axis[0], *across = &plan->axis[1];
  Span rows = backward ? outputs_of(kind, down, at->row) : inputs_of(kind, down, at->row);
  Span columns =
      backward ? outputs_of(kind, across, at->column) : inputs_of(kind, across, at->column);
  if (kind == UPSAMPLE_NEAREST && !backward) {
    read_lanes(plan, source, at, rows.first, columns.first, result);
    return;
  }
  // Rows are summed apart, which keeps the rounding of a large window small.
  FOR_LANES (lane) result[lane] = 0;
  FOR_SPAN (r, rows) {
    Real line[LANES] = {0};
    FOR_SPAN (c, columns) add_terms(kind, backward, plan, source, at, r, c, line);
    FOR_LANES (lane) result[lane] += line[lane];
  }
  if (!takes_average(kind) || backward) return;
  Real count =
      (Real)window_length(kind, down, at->row) * (Real)window_length(kind, across, at->column);
  FOR_LANES (lane) result[lane] /= count;
}
