#include "core/plans/softmax.h"

#include <float.h>
#include <math.h>

#include "cpu/operations.h"
#include "cpu/tiles.h"

// The sum of exp(x - largest) over a line's chunks so far is ones + rest. The terms that are 1 are
// kept apart, since they would swamp what the logarithm of a dominant element consists of.
typedef struct {
  double largest, ones, rest;
} Exponentials;

static void add_chunk(Exponentials *total, double *x, int count) {
  double largest = total->largest;
  for (int i = 0; i < count; i++) largest = x[i] > largest ? x[i] : largest;
  if (largest > total->largest)
    *total =
        (Exponentials){largest, 0, (total->ones + total->rest) * exp(total->largest - largest)};
  for (int i = 0; i < count; i++) {
    double shifted = x[i] - largest;
    total->ones += shifted == 0;
    x[i] = shifted == 0 ? 0 : exp(shifted);
  }
  total->rest += sum_of_reals(x, count);
}

static void normalize_chunk(Exponentials total, bool logarithm, double *x, int count) {
  if (logarithm) {
    double log_sum = log1p(total.ones - 1 + total.rest);
    for (int i = 0; i < count; i++) x[i] = x[i] - total.largest - log_sum;
  } else {
    for (int i = 0; i < count; i++) x[i] = exp(x[i] - total.largest) / (total.ones + total.rest);
  }
}

static void softmax_tile(const Tile *tile, void *context) {
  const SoftmaxPlan *plan = context;
  Exponentials totals[TILE_LINES];
  // Finite, so that a chunk of -∞ adds 0 and not NaN.
  for (int line = 0; line < TILE_LINES; line++) totals[line] = (Exponentials){-DBL_MAX};
  LineChunk chunk;
  for (int64_t start = 0; start < plan->lines.length; start += LINE_CHUNK) {
    for (int line = 0; line < tile->count; line++) {
      tile_load(tile, line, LINE_INPUT, plan->dtype, start, &chunk);
      add_chunk(&totals[line], chunk.real, chunk_length(tile, start));
    }
  }
  for (int64_t start = 0; start < plan->lines.length; start += LINE_CHUNK) {
    for (int line = 0; line < tile->count; line++) {
      tile_load(tile, line, LINE_INPUT, plan->dtype, start, &chunk);
      normalize_chunk(totals[line], plan->logarithm, chunk.real, chunk_length(tile, start));
      tile_store(tile, line, plan->dtype, start, &chunk);
    }
  }
}

static Status softmax(const Launch *launch, const void *untyped) {
  (void)launch;
  const SoftmaxPlan *plan = untyped;
  each_tile(&plan->lines, softmax_tile, (void *)plan);
  return STATUS_OK;
}

const Operation cpu_softmax = {softmax};
