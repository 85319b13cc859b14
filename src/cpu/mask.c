// maskedSelect, maskedCopy, nonzero and the runs of `unique` on the CPU.
#include "core/plans/mask.h"

#include <string.h>

#include "cpu/convert.h"
#include "cpu/operations.h"
#include "cpu/parallel.h"
#include "cpu/vectors.h"

#define EACH_SIZE(X) X(uint8_t) X(uint16_t) X(uint32_t) X(uint64_t)

// The span's part of the mask. The ends of runs are marked in `room`.
INLINED const uint8_t *marks_of(const MaskPlan *plan, int64_t start, int64_t length,
                                uint8_t *room) {
  if (plan->mask) return plan->mask + start;
  const KeyFormat format = plan->sorted.format;
  const int64_t followed = least(length, plan->count - start - 1);
#define MARK_ENDS(Bits)                                                       \
  if (plan->sorted.element_size == sizeof(Bits)) {                            \
    const Bits *x = (const Bits *)plan->sorted.elements + start;              \
    SIMD for (int64_t i = 0; i < followed; i++) room[i] =                     \
        CANONICAL(Bits, &format, x[i]) != CANONICAL(Bits, &format, x[i + 1]); \
  }
  room[length - 1] = 1;
  EACH_SIZE(MARK_ENDS)
  return room;
}

VECTORIZED(count_spans, (const void *context, int64_t first, int64_t end), (context, first, end)) {
  const MaskPlan *plan = context;
  uint8_t room[MASK_SPAN];
  for (int64_t span = first; span < end; span++) {
    const int64_t start = span * MASK_SPAN, length = least(MASK_SPAN, plan->count - start);
    const uint8_t *mask = marks_of(plan, start, length, room);
    uint16_t marks = 0;
    for (int64_t i = 0; i < length; i++) marks += mask[i] != 0;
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

// It divides only where a mark is in another row than the one before. Vectors would only slow
// its short loops.
static __attribute__((noinline)) void locate_marks(const MaskPlan *plan, int64_t start,
                                                   const uint16_t *places, int64_t nth, int count) {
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

INLINED void describe_runs(const MaskPlan *plan, int64_t start, const uint16_t *ends, int64_t nth,
                           int count) {
  const Sorted sorted = plan->sorted;
  int64_t *lengths = plan->lengths + nth, end = start + ends[0];
  lengths[0] = end + 1 - start_of_run(&sorted, 0, end, key_at(&sorted, end));
  SIMD for (int i = 1; i < count; i++) lengths[i] = ends[i] - ends[i - 1];
#define TAKE_ELEMENTS(Bits)                                                              \
  if (sorted.element_size == sizeof(Bits)) {                                             \
    const Bits *x = (const Bits *)sorted.elements + start;                               \
    Bits *to = (Bits *)plan->packed + nth;                                               \
    for (int i = 0; i < count; i++) to[i] = x[ends[i]];                                  \
    SIMD for (int i = 0; i < count; i++) to[i] = CANONICAL(Bits, &sorted.format, to[i]); \
  }
  EACH_SIZE(TAKE_ELEMENTS)
}

VECTORIZED(move_spans, (const void *context, int64_t first, int64_t end), (context, first, end)) {
  const MaskPlan *plan = context;
  uint16_t places[MASK_SPAN] = {0};
  uint8_t room[MASK_SPAN];
  for (int64_t span = first; span < end; span++) {
    const int64_t start = span * MASK_SPAN, length = least(MASK_SPAN, plan->count - start),
                  nth = span > 0 ? plan->totals[span - 1] : 0;
    if (plan->totals[span] == nth) continue;
    const uint8_t *mask = marks_of(plan, start, length, room);
    int count = 0;
    // With no branch to mispredict.
    for (int64_t i = 0; i < length; i++) {
      places[count] = (uint16_t)i;
      count += mask[i] != 0;
    }
    if (plan->op == MASK_RUNS) {
      describe_runs(plan, start, places, nth, count);
      continue;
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

static Status mask(const Launch *launch, const void *untyped) {
  const MaskPlan *plan = untyped;
  int64_t spans = (plan->count - 1) / MASK_SPAN + 1;
  if (plan->op == MASK_COUNT)
    parallel_for(spans, (double)plan->count * (plan->mask ? 1 : plan->sorted.element_size),
                 count_spans, plan);
  else if (plan->op == MASK_SPREAD && !marks_fit(plan, plan->totals[spans - 1]))
    *launch->fault = (Fault){plan->totals[spans - 1], plan->packed_count, FAULT_MARKS};
  else
    parallel_for(spans, 12 * (double)plan->count, move_spans, plan);
  return STATUS_OK;
}

const Operation cpu_mask = {mask, .may_fault = any_plan};
