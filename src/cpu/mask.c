#include "core/plans/mask.h"

#include <string.h>

#include "cpu/operations.h"

static void count_spans(const MaskPlan *plan) {
  for (int64_t start = 0; start < plan->count; start += MASK_SPAN) {
    int64_t length = plan->count - start < MASK_SPAN ? plan->count - start : MASK_SPAN;
    uint16_t marks = 0;
    for (int64_t i = 0; i < length; i++) marks += plan->mask[start + i] != 0;
    plan->totals[start / MASK_SPAN] = marks;
  }
}

static inline void move_mark(const MaskPlan *plan, int64_t at, int64_t nth, size_t size) {
  if (plan->op == MASK_SELECT) {
    memcpy((char *)plan->packed + nth * size, (char *)plan->elements + at * size, size);
  } else if (plan->op == MASK_SPREAD) {
    memcpy((char *)plan->elements + at * size, (char *)plan->packed + nth * size, size);
  } else {
    for (int d = plan->rank - 1; d >= 0; at /= plan->size[d--])
      ((int64_t *)plan->packed)[nth * plan->rank + d] = at % plan->size[d] + 1;
  }
}

static Status mask(const Launch *launch, const void *untyped) {
  const MaskPlan *plan = untyped;
  if (plan->op == MASK_COUNT) {
    count_spans(plan);
    return STATUS_OK;
  }
  int64_t total = plan->totals[(plan->count - 1) / MASK_SPAN];
  if (total > plan->packed_count) {
    *launch->fault = (Fault){total, plan->packed_count, FAULT_INDEX};
    return STATUS_OK;
  }
  size_t size = dtype_size(plan->dtype);
  for (int64_t span = 0, nth = 0; nth < total; span++)
    for (int64_t at = span * MASK_SPAN; nth < plan->totals[span]; at++)
      if (plan->mask[at]) move_mark(plan, at, nth++, size);
  return STATUS_OK;
}

const Operation cpu_mask = {mask, .may_fault = any_plan};
