// Finding the first of the longest runs of equal elements in each sorted line.
#pragma once

#include <string.h>

#include "core/plans/lines.h"
#include "core/plans/runs.h"

// The run's last element goes to LINE_RESULT, and its entry in `origins` to LINE_EXTRA. Lines are
// contiguous and not empty, and `origins` is laid out as they are.
typedef struct {
  Sorted sorted;
  const int64_t *origins;
  Lines lines;
} ModePlan;

// `offset` has the line's in each operand.
SHARED_FUNCTION void write_mode(const ModePlan *plan, const int64_t *offset, int64_t position) {
  void *const *data = plan->lines.starts.data;
  int64_t at = offset[LINE_INPUT] + position, size = plan->sorted.element_size;
  memcpy((char *)data[LINE_RESULT] + offset[LINE_RESULT] * size,
         (char *)data[LINE_INPUT] + at * size, size);
  ((int64_t *)data[LINE_EXTRA])[offset[LINE_EXTRA]] = plan->origins[at];
}
