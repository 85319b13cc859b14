// Finding the first of the longest runs of equal elements in each sorted line.
#pragma once

#include <string.h>

#include "core/plans/lines.h"
#include "core/plans/sort.h"

// The run's last element goes to LINE_RESULT, and its entry in `origins` to LINE_EXTRA. Lines are
// contiguous and not empty, and `origins` is laid out as they are.
typedef struct {
  KeyFormat format;
  int element_size;
  const int64_t *origins;
  Lines lines;
} ModePlan;

SHARED_FUNCTION uint64_t element_bits(const void *elements, int size, int64_t at) {
  return size == 4   ? ((const uint32_t *)elements)[at]
         : size == 8 ? ((const uint64_t *)elements)[at]
         : size == 2 ? ((const uint16_t *)elements)[at]
                     : ((const uint8_t *)elements)[at];
}

// Of the line that starts at `first`. There is no match outside the line.
SHARED_FUNCTION bool has_key(const ModePlan *plan, int64_t first, int64_t position, uint64_t key) {
  if (position < 0 || position >= plan->lines.length) return false;
  const void *sorted = plan->lines.starts.data[LINE_INPUT];
  return sort_key(&plan->format, element_bits(sorted, plan->element_size, first + position)) == key;
}

// The length of the run that ends at this position, if that is more than `to_beat`; otherwise 0.
SHARED_FUNCTION int64_t run_ending_at(const ModePlan *plan, int64_t first, int64_t position,
                                      int64_t to_beat) {
  const void *sorted = plan->lines.starts.data[LINE_INPUT];
  uint64_t key =
      sort_key(&plan->format, element_bits(sorted, plan->element_size, first + position));
  if (has_key(plan, first, position + 1, key) || !has_key(plan, first, position - to_beat, key))
    return 0;
  int64_t start = position - to_beat;
  for (int64_t leap = 1; leap > 0;) {
    bool lands = has_key(plan, first, start - leap, key);
    if (lands) start -= leap;
    leap = lands ? leap * 2 : leap / 2;
  }
  return position - start + 1;
}

// `offset` has the line's in each operand.
SHARED_FUNCTION void write_mode(const ModePlan *plan, const int64_t *offset, int64_t position) {
  void *const *data = plan->lines.starts.data;
  int64_t at = offset[LINE_INPUT] + position, size = plan->element_size;
  memcpy((char *)data[LINE_RESULT] + offset[LINE_RESULT] * size,
         (char *)data[LINE_INPUT] + at * size, size);
  ((int64_t *)data[LINE_EXTRA])[offset[LINE_EXTRA]] = plan->origins[at];
}
