#include "core/ops/mask.h"

#include <string.h>

#include "core/device/fault.h"
#include "core/ops/map.h"
#include "core/ops/scan.h"
#include "core/ops/sort.h"
#include "core/plans/mask.h"
#include "core/runtime/task.h"
#include "core/tensor/broadcast.h"
#include "core/tensor/copy.h"
#include "core/tensor/result.h"
#include "core/tensor/view.h"

// A mask as the plan wants it: contiguous bytes, and their running totals. With `of_runs` it is a
// sorted vector instead, whose runs' ends are the marks.
typedef struct {
  Tensor mask, totals;
  bool may_leave_some, of_runs;
} Marks;

static void release_marks(Marks *marks) {
  tensor_release(&marks->mask);
  tensor_release(&marks->totals);
}
#define OWNED_MARKS __attribute__((cleanup(release_marks))) Marks

// `elements` and `packed` may be NULL. For runs, the first takes their lengths.
static Status submit_mask(MaskOp op, const Marks *marks, const Tensor *elements,
                          const Tensor *packed) {
  const Tensor *mask = &marks->mask;
  if (tensor_count(mask) == 0) return STATUS_OK;
  MaskPlan plan = {op,
                   packed ? packed->dtype : DTYPE_UINT8,
                   tensor_count(mask),
                   marks->of_runs ? NULL : tensor_data(mask),
                   tensor_data(&marks->totals),
                   elements ? tensor_data(elements) : NULL,
                   packed ? tensor_data(packed) : NULL,
                   packed ? tensor_count(packed) : 0,
                   marks->may_leave_some,
                   mask->shape.rank};
  memcpy(plan.size, mask->shape.size, sizeof plan.size);
  if (elements && !marks->of_runs) memcpy(plan.stride, elements->stride, sizeof plan.stride);
  if (marks->of_runs) {
    plan.sorted = sorted_lines(mask);
    plan.lengths = plan.elements;
  }
  Place *place = tensor_place(mask);
  return SUBMIT(place, place->backend->mask, plan, reading(mask),
                (op == MASK_COUNT ? writing : reading)(&marks->totals),
                (op == MASK_SELECT ? reading : writing)(elements),
                (op == MASK_SPREAD ? reading : writing)(packed));
}

static Status total_marks(Marks *marks) {
  int64_t spans = (tensor_count(&marks->mask) + MASK_SPAN - 1) / MASK_SPAN;
  TRY(tensor_create(&marks->totals, tensor_place(&marks->mask), DTYPE_INT64, &(Shape){1, {spans}}));
  TRY(submit_mask(MASK_COUNT, marks, NULL, NULL));
  return spans > 1 ? tensor_scan(&marks->totals, &marks->totals, 0, FOLD_SUM) : STATUS_OK;
}

static Status count_marks(Marks *marks, const Tensor *tensor, const Tensor *mask) {
  TRY(check_same_place(tensor, mask));
  TRY(check_mask(mask, tensor->dtype));
  TRY(check_operand_fits(tensor, mask));
  if (mask->dtype == DTYPE_UINT8)
    tensor_assign(&marks->mask, mask);
  else
    TRY(tensor_map(&marks->mask, &(MapCall){MAP_ne, {{mask}}, UNIT_SCALE}));
  TRY(tensor_conform(&marks->mask, &marks->mask, &tensor->shape));
  TRY(tensor_contiguous(&marks->mask, &marks->mask));
  return total_marks(marks);
}

static Status read_total(const Marks *marks, int64_t *total) {
  TRY(check_not_recording(tensor_place(&marks->mask)->session,
                          "a result whose size depends on the data"));
  Tensor last = marks->totals;
  *total = 0;
  if (tensor_count(&last) == 0) return STATUS_OK;
  TRY(view_select(&last, 0, tensor_count(&last) - 1));
  return tensor_read(&last, total);
}

// A GPU goes through the elements in row-major order where they are, unless those of a row lie far
// apart.
static Status reach_elements(Tensor *owned, const Tensor *tensor) {
  enum { LONGEST_STEP = 4 };
  int rank = tensor->shape.rank;
  if (tensor_place(tensor)->backend->is_host || rank == 0 ||
      tensor->stride[rank - 1] > LONGEST_STEP)
    return tensor_contiguous(owned, tensor);
  tensor_assign(owned, tensor);
  return STATUS_OK;
}

Status tensor_masked_select(Tensor *result, const Tensor *source, const Tensor *mask) {
  OWNED_MARKS marks = {0};
  OWNED Tensor elements = {0};
  OWNED Tensor out = {0};
  Shape shape = {1};
  TRY(count_marks(&marks, source, mask));
  TRY(read_total(&marks, &shape.size[0]));
  TRY(reach_elements(&elements, source));
  TRY(result_open_plain(&out, result, tensor_place(source), source->dtype, &shape,
                        (const Tensor *[]){&elements, &marks.mask, NULL}));
  TRY(submit_mask(MASK_SELECT, &marks, &elements, &out));
  return result_close(result, &out);
}

Status tensor_masked_copy(const Tensor *target, const Tensor *mask, const Tensor *source) {
  OWNED_MARKS marks = {0};
  OWNED Tensor elements = {0};
  OWNED Tensor packed = {0};
  TRY(check_same_kind(target, source));
  TRY(check_writable(target));
  TRY(count_marks(&marks, target, mask));
  marks.may_leave_some = target->torch7_rules;
  MaskPlan plan = {.packed_count = tensor_count(source), .may_leave_some = marks.may_leave_some};
  // A replay cannot stop to count, so there a misfit is a fault.
  bool must_count = !marks.may_leave_some || tensor_count(source) < tensor_count(target);
  if (must_count && (!tensor_place(target)->session->recording || tensor_count(target) == 0)) {
    int64_t total = 0;
    if (tensor_count(target) > 0) TRY(read_total(&marks, &total));
    if (!marks_fit(&plan, total))
      return INVALID("%s", fault_text((Fault){total, plan.packed_count, FAULT_MARKS}).text);
  }
  TRY(tensor_contiguous(&packed, source));
  bool overlaps = tensors_overlap(target, &packed) || tensors_overlap(target, &marks.mask);
  TRY(overlaps ? tensor_clone(&elements, target) : reach_elements(&elements, target));
  TRY(submit_mask(MASK_SPREAD, &marks, &elements, &packed));
  return tensor_copy(target, &elements);
}

Status tensor_nonzero(Tensor *result, const Tensor *source) {
  OWNED_MARKS marks = {0};
  OWNED Tensor out = {0};
  Shape shape = {2, {0, source->shape.rank}};
  TRY(count_marks(&marks, source, source));
  TRY(read_total(&marks, &shape.size[0]));
  TRY(result_open_plain(&out, result, tensor_place(source), DTYPE_INT64, &shape,
                        (const Tensor *[]){&marks.mask, NULL}));
  TRY(submit_mask(MASK_LOCATE, &marks, NULL, &out));
  return result_close(result, &out);
}

Status tensor_unique(Tensor *values, Tensor *counts, const Tensor *source) {
  OWNED_MARKS marks = {.of_runs = true};
  OWNED Tensor flat = {0}, unused = {0};
  Shape shape = {1, {tensor_count(source)}};
  TRY(tensor_conform(&flat, source, &shape));
  TRY(tensor_sort(&marks.mask, &unused, &flat,
                  &(SortCall){.kept = shape.size[0], .keys_only = true}));
  tensor_release(&unused);
  TRY(total_marks(&marks));
  TRY(read_total(&marks, &shape.size[0]));
  TRY(tensor_create(values, tensor_place(source), source->dtype, &shape));
  TRY(tensor_create(counts, tensor_place(source), DTYPE_INT64, &shape));
  return submit_mask(MASK_RUNS, &marks, counts, values);
}
