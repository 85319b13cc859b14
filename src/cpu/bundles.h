// Lines, grouped so that vector instructions serve every layout. A bundle is a matrix with one line
// in each lane (column). Lines that are long and apart go alone, and vectors run along them; others
// go side by side, and vectors run across. None of this depends on the threads or the processor.
#pragma once

#include "core/plans/lines.h"
#include "cpu/convert.h"

enum { MOST_LANES = 512, MOST_ROWS = 128, LONGEST_RUN = 1 << 15 };

typedef struct {
  const Lines *lines;
  bool alone;
  int lanes;
  int64_t count, per_row; // of bundles: in all, and in the last dimension of `starts`
} Bundling;

// A bundle of lines that go alone has one lane, unless `grouping` allows it several.
Bundling bundling_of(const Lines *lines, int64_t shortest_alone, bool grouping);

typedef struct {
  const Bundling *bundling;
  int lanes;
  int64_t offset[LINE_OPERANDS];
} Bundle;

static inline Bundle bundle_at(const Bundling *bundling, int64_t index) {
  const Walk *starts = &bundling->lines->starts;
  int last = starts->rank - 1;
  int64_t outer = last > 0 ? index / bundling->per_row : 0,
          first = (index - outer * bundling->per_row) * bundling->lanes;
  Bundle bundle = {bundling, (int)least(bundling->lanes, starts->size[last] - first)};
  for (int i = 0; i < LINE_OPERANDS; i++) bundle.offset[i] = first * starts->stride[i][last];
  for (int d = last - 1; d >= 0; outer /= starts->size[d--])
    for (int i = 0; i < LINE_OPERANDS; i++)
      bundle.offset[i] += outer % starts->size[d] * starts->stride[i][d];
  return bundle;
}

// Its rows from `start` on.
static inline Block bundle_block(const Bundle *bundle, int operand, Dtype dtype, int64_t start) {
  const Lines *lines = bundle->bundling->lines;
  int64_t offset = bundle->offset[operand] + start * lines->step[operand];
  return (Block){dtype, (char *)lines->starts.data[operand] + offset * dtype_size(dtype),
                 lines->step[operand], lines->starts.stride[operand][lines->starts.rank - 1]};
}

// Some rows of a bundle: up to LONGEST_RUN of a line alone, or else MOST_ROWS.
//   for (Strip strip = {from}; strip_advance(&strip, bundle, to, capacity);)
typedef struct {
  int64_t start;
  int rows, lanes;
  bool alone;
} Strip;

// A strip has up to `capacity` elements, which is at least MOST_LANES.
static inline bool strip_advance(Strip *strip, const Bundle *bundle, int64_t end, int capacity) {
  int64_t start = strip->start + strip->rows;
  if (start >= end) return false;
  // By the bundling's lanes, so that a narrower last bundle is summed as the others are.
  const Bundling *bundling = bundle->bundling;
  int64_t most =
      bundling->alone ? least(capacity, LONGEST_RUN) : least(capacity / bundling->lanes, MOST_ROWS);
  *strip = (Strip){start, (int)least(most, end - start), bundle->lanes, bundling->alone};
  return true;
}

// These two convert to and from packed elements.
static inline void strip_load(const Strip *strip, Block from, Dtype dtype, void *elements) {
  convert_block(packed(dtype, elements, strip->lanes), from, strip->rows, strip->lanes);
}

static inline void strip_store(const Strip *strip, Block to, Dtype dtype, void *elements) {
  convert_block(to, packed(dtype, elements, strip->lanes), strip->rows, strip->lanes);
}
