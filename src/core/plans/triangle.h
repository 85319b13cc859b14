// Copying matrices with zeros on one side of a diagonal.
#pragma once

#include "core/plans/walk.h"

// The walk's operands. The last has no data: its offset is the column less the row, or the reverse.
enum { TRIANGLE_RESULT, TRIANGLE_SOURCE, TRIANGLE_DIAGONAL };

// The source overlaps the result only by being the very same elements.
typedef struct {
  int element_size;
  int64_t limit; // the highest diagonal that is kept
  Walk walk;
} TrianglePlan;
