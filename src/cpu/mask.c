// maskedSelect, maskedCopy and nonzero on the CPU.
#include "core/plans/mask.h"

#include <string.h>

#include "cpu/convert.h"
#include "cpu/operations.h"
#include "cpu/parallel.h"
#include "cpu/vectors.h"

VECTORIZED(count_spans, (const void *context, int64_t first, int64_t end), (context, first, end)) {
  const MaskPlan *plan = context;
  for (int64_t span = first; span < end; span++) {
    const uint8_t *mask = plan->mask + span * MASK_SPAN;
    uint16_t marks = 0;
    for (int64_t i = 0, length = least(MASK_SPAN, plan->count - span * MASK_SPAN); i < length; i++)
      marks += mask[i] != 0;
    plan->totals[span] = marks;
  }
}

INLINED void move_marks(const MaskPlan *plan, int64_t start, const uint16_t *places, int64_t nth,
                        int count, size_t size) {
  char *elements = (char *)plan->elements + start * size,
       *packed = (char *)plan->packed + nth * size;
  if (plan->op == MASK_SELECT)
    for (int i = 0; i < count; i++) memcpy(packed + i * size, elements + places[i] * size, size);
  else
    for (int i = 0; i < count; i++) memcpy(elements + places[i] * size, packed + i * size, size);
}

// It divides only where a mark is in another row than the one before.
static void locate_marks(const MaskPlan *plan, int64_t start, const uint16_t *places, int64_t nth,
                         int count) {
  int rank = plan->rank, last = rank - 1;
  int64_t *out = (int64_t *)plan->packed + nth * rank, row_end = 0, row[MAX_RANK] = {0};
  for (int i = 0; i < count; i++, out += rank) {
    int64_t at = start + places[i];
    if (at >= row_end) {
      int64_t outer = at / plan->size[last];
      row_end = (outer + 1) * plan->size[last];
      for (int d = last - 1; d > 0; outer /= plan->size[d--]) row[d] = outer % plan->size[d];
      row[0] = outer;
    }
    for (int d = 0; d < last; d++) out[d] = row[d] + 1;
    out[last] = at - row_end + plan->size[last] + 1;
  }
}

static void move_spans(const void *context, int64_t first, int64_t end) {
  const MaskPlan *plan = context;
  uint16_t places[MASK_SPAN] = {0};
  for (int64_t span = first; span < end; span++) {
    int64_t start = span * MASK_SPAN, nth = span > 0 ? plan->totals[span - 1] : 0;
    if (plan->totals[span] == nth) continue;
    int count = 0;
    // With no branch to mispredict.
    for (int64_t i = 0, length = least(MASK_SPAN, plan->count - start); i < length; i++) {
      places[count] = (uint16_t)i;
      count += plan->mask[start + i] != 0;
    }
    switch (plan->op == MASK_LOCATE ? 0 : dtype_size(plan->dtype)) {
    case 0: locate_marks(plan, start, places, nth, count); break;
    case 1: move_marks(plan, start, places, nth, count, 1); break;
    case 2: move_marks(plan, start, places, nth, count, 2); break;
    case 4: move_marks(plan, start, places, nth, count, 4); break;
    default: move_marks(plan, start, places, nth, count, 8);
    }
  }
}

static void visit_runs(const void *context, int64_t first, int64_t end) {
  const MaskPlan *plan = context;
  const Sorted *sorted = &plan->sorted;
  for (int64_t span = first; span < end; span++) {
    int64_t nth = plan->op == MASK_RUNS && span > 0 ? plan->totals[span - 1] : 0,
            at = span * MASK_SPAN;
    uint64_t key = key_at(sorted, at);
    int64_t start = start_of_run(sorted, 0, at, key);
    for (at++; at <= least((span + 1) * MASK_SPAN, plan->count); at++) {
      uint64_t next = at < plan->count ? key_at(sorted, at) : ~key;
      if (next == key) continue;
      if (plan->op == MASK_RUNS) {
        uint64_t element;
        element_of_key(&sorted->format, key, &element);
        element = CANONICAL(uint64_t, &sorted->format, element);
        memcpy((char *)plan->packed + nth * sorted->element_size, &element, sorted->element_size);
        plan->lengths[nth] = at - start;
      }
      nth++, start = at, key = next;
    }
    if (plan->op == MASK_COUNT) plan->totals[span] = nth;
  }
}

static Status mask(const Launch *launch, const void *untyped) {
  const MaskPlan *plan = untyped;
  int64_t spans = (plan->count - 1) / MASK_SPAN + 1;
  if (!plan->mask)
    parallel_for(spans, 32 * (double)plan->count, visit_runs, plan);
  else if (plan->op == MASK_COUNT)
    parallel_for(spans, (double)plan->count, count_spans, plan);
  else if (plan->op == MASK_SPREAD && !marks_fit(plan, plan->totals[spans - 1]))
    *launch->fault = (Fault){plan->totals[spans - 1], plan->packed_count, FAULT_MARKS};
  else
    parallel_for(spans, 12 * (double)plan->count, move_spans, plan);
  return STATUS_OK;
}

const Operation cpu_mask = {mask, .may_fault = any_plan};
