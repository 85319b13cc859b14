// Moving elements between the places that a mask marks and a packed array.
#pragma once

#include "core/base/dtype.h"
#include "core/plans/runs.h"
#include "core/plans/walk.h"

// The mask is counted in spans of this length, which can then be moved independently.
enum { MASK_SPAN = 1024 };

typedef enum {
  MASK_COUNT,  // totals[span] = the marks in that span
  MASK_SELECT, // packed = the marked elements
  MASK_SPREAD, // the marked elements = packed
  MASK_LOCATE, // packed = their positions in each dimension, counting from 1
  MASK_RUNS,   // packed = an element of each run, and `lengths` how long it is
} MaskOp;

typedef struct {
  MaskOp op;
  Dtype dtype;
  int64_t count;
  const uint8_t *mask;
  int64_t *totals; // once counted: the marks up to the end of each span
  void *elements, *packed;
  int64_t packed_count;
  bool may_leave_some; // of the packed elements, as Torch7 does
  int rank;
  int64_t size[MAX_RANK];
  int64_t stride[MAX_RANK]; // of `elements` on a GPU. All else is contiguous.
  Sorted sorted;            // without a mask, the ends of this line's runs are marked
  int64_t *lengths;
} MaskPlan;

// If not, that is a FAULT_MARKS, and nothing moves.
SHARED_FUNCTION bool marks_fit(const MaskPlan *plan, int64_t marks) {
  return marks == plan->packed_count || (plan->may_leave_some && marks < plan->packed_count);
}
