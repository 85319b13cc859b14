// The elements of a PoolingPlan's result. The CPU and the GPU run this same code.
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

// The padding counts, but not what a last window has beyond it.
SHARED_FUNCTION int window_length(const PoolingAxis *axis, int output) {
  int room = axis->input + axis->padding - window_start(axis, output);
  return room < axis->size ? room : axis->size;
}

SHARED_FUNCTION int window_place(const PoolingAxis *axes, int row, int column, int r, int c) {
  return (r - window_start(&axes[0], row)) * axes[1].size + c - window_start(&axes[1], column);
}

// Where an output's centre lies among the inputs' centres, which are `spacing` apart. Whole numbers
// keep that exact, however long the axis.
SHARED_FUNCTION int spacing(const PoolingAxis *axis) { return 2 * axis->numerator; }

SHARED_FUNCTION int64_t centre(const PoolingAxis *axis, int output) {
  int64_t at = (int64_t)(2 * output + 1) * axis->denominator - axis->numerator;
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
  int start = window_start(axis, output);
  return span_within(start, start + axis->size, axis->input);
}

// The first output whose inputs start at this one or later.
SHARED_FUNCTION int64_t first_output(PoolingKind kind, const PoolingAxis *axis, int64_t input) {
  int64_t p = axis->numerator, q = axis->denominator;
  if (input <= 0) return 0;
  return kind == UPSAMPLE_NEAREST ? (input * p + q - 1) / q
                                  : ((2 * input + 1) * p + q - 1) / (2 * q);
}

// The outputs that read an input.
SHARED_FUNCTION Span outputs_of(PoolingKind kind, const PoolingAxis *axis, int input) {
  if (kind == UPSAMPLE_NEAREST || kind == UPSAMPLE_BILINEAR)
    return span_within(first_output(kind, axis, input - (kind == UPSAMPLE_BILINEAR)),
                       first_output(kind, axis, input + 1), axis->output);
  int padded = input + axis->padding;
  return span_within(padded < axis->size ? 0 : (padded - axis->size) / axis->stride + 1,
                     padded / axis->stride + 1, axis->output);
}

// Finding what a pixel reads costs more than reading it, so several planes share that work.
enum { LANES = 4 };
#define FOR_LANES(lane) for (int lane = 0; (lane) < LANES; (lane)++)

// One position in LANES planes of the result. Lanes past the last plane repeat that.
typedef struct {
  int row, column;
  int64_t plane[LANES];  // counting those of all the images
  int64_t offset[LANES]; // of that plane in the source
} Pixels;

SHARED_FUNCTION int64_t plane_count(const PoolingPlan *plan) {
  return plan->size[IMAGE_BATCH] * plan->size[IMAGE_CHANNELS];
}

// The lanes start at `plane`, which is in `image`.
SHARED_FUNCTION void place_lanes(const PoolingPlan *plan, int64_t plane, int64_t image,
                                 Pixels *pixels) {
  int64_t channel = plane - image * plan->size[IMAGE_CHANNELS];
  FOR_LANES (lane) {
    pixels->plane[lane] = plane;
    pixels->offset[lane] =
        image * plan->stride[IMAGE_BATCH] + channel * plan->stride[IMAGE_CHANNELS];
    if (plane + 1 == plane_count(plan)) continue;
    plane++;
    if (++channel == plan->size[IMAGE_CHANNELS]) channel = 0, image++;
  }
}

SHARED_FUNCTION int64_t offset_in_plane(const PoolingPlan *plan, int row, int column) {
  return row * plan->stride[IMAGE_HEIGHT] + column * plan->stride[IMAGE_WIDTH];
}

SHARED_FUNCTION int32_t *winner_of(const PoolingPlan *plan, int64_t plane, int row, int column) {
  int64_t width = plan->axis[1].output;
  return plan->winners + plane * (plan->axis[0].output * width) + (row * width + column);
}

// The first of equal values wins, and NaN beats all.
GENERIC void find_maxima(const PoolingPlan *plan, Source source, const Pixels *at, Real *largest) {
  Span rows = inputs_of(POOL_MAX, &plan->axis[0], at->row),
       columns = inputs_of(POOL_MAX, &plan->axis[1], at->column);
  int winner[LANES];
  FOR_LANES (lane) {
    largest[lane] = -INFINITY;
    winner[lane] = window_place(plan->axis, at->row, at->column, rows.first, columns.first);
  }
  FOR_SPAN (r, rows) {
    FOR_SPAN (c, columns) {
      int place = window_place(plan->axis, at->row, at->column, r, c);
      FOR_LANES (lane) {
        Real value = source_at(source, at->offset[lane] + offset_in_plane(plan, r, c));
        bool wins = value > largest[lane] || value != value;
        largest[lane] = wins ? value : largest[lane];
        winner[lane] = wins ? place : winner[lane];
      }
    }
  }
  if (!plan->winners) return;
  FOR_LANES (lane) *winner_of(plan, at->plane[lane], at->row, at->column) = winner[lane];
}

// Adds to each sum what element (r, c) of the source contributes.
GENERIC void add_terms(PoolingKind kind, bool backward, const PoolingPlan *plan, Source source,
                       const Pixels *at, int r, int c, Real *sum) {
  const PoolingAxis *down = &plan->axis[0], *across = &plan->axis[1];
  Real weight = 1;
  if (kind == POOL_AVERAGE && backward)
    weight = 1 / (Real)(window_length(down, r) * window_length(across, c));
  if (kind == UPSAMPLE_BILINEAR) {
    int vertical = backward ? bilinear_weight(down, r, at->row) : bilinear_weight(down, at->row, r);
    int horizontal =
        backward ? bilinear_weight(across, c, at->column) : bilinear_weight(across, at->column, c);
    if (vertical == 0 || horizontal == 0) return; // an infinity there must not give NaN
    weight =
        (Real)vertical * (Real)horizontal * (1 / ((Real)spacing(down) * (Real)spacing(across)));
  }
  FOR_LANES (lane) {
    Real value = source_at(source, at->offset[lane] + offset_in_plane(plan, r, c));
    bool counts = kind != POOL_MAX || *winner_of(plan, at->plane[lane], r, c) ==
                                          window_place(plan->axis, r, c, at->row, at->column);
    sum[lane] += counts ? weight * value : 0;
  }
}

// `kind` and `backward` repeat the plan's, so that they can be constants.
GENERIC void pool_pixels(PoolingKind kind, bool backward, const PoolingPlan *plan, Source source,
                         const Pixels *at, Real *result) {
  if (kind == POOL_MAX && !backward) {
    find_maxima(plan, source, at, result);
    return;
  }
  const PoolingAxis *down = &plan->axis[0], *across = &plan->axis[1];
  Span rows = backward ? outputs_of(kind, down, at->row) : inputs_of(kind, down, at->row);
  Span columns =
      backward ? outputs_of(kind, across, at->column) : inputs_of(kind, across, at->column);
  if (kind == UPSAMPLE_NEAREST && !backward) {
    int64_t offset = offset_in_plane(plan, rows.first, columns.first);
    FOR_LANES (lane) result[lane] = source_at(source, at->offset[lane] + offset);
    return;
  }
  // Rows are summed apart, which keeps the rounding of a large window small.
  FOR_LANES (lane) result[lane] = 0;
  FOR_SPAN (r, rows) {
    Real line[LANES] = {0};
    FOR_SPAN (c, columns) add_terms(kind, backward, plan, source, at, r, c, line);
    FOR_LANES (lane) result[lane] += line[lane];
  }
  if (kind != POOL_AVERAGE || backward) return;
  FOR_LANES (lane)
    result[lane] /= (Real)(window_length(down, at->row) * window_length(across, at->column));
}
