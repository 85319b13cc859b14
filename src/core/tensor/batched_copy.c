#include "core/tensor/batched_copy.h"

#include <stddef.h>

#include "core/runtime/task.h"
#include "core/tensor/copy.h"
#include "core/tensor/walk.h"

// In elements. Beyond these a copy takes longer than its launch, and an ordinary one, which can
// transpose in tiles and use several cores, is faster.
enum { LARGEST_ON_HOST = 1 << 14, LARGEST_STRIDED = 1 << 17, LARGEST = 1 << 22 };

static bool describe(Piece *piece, const Tensor *to, const Tensor *from) {
  Walk walk;
  walk_build(&walk, (const Tensor *[MAX_OPERANDS]){to, from});
  int last = walk.rank - 1;
  bool has_columns = walk.stride[0][last] == 1, has_rows = walk.rank > has_columns;
  if (walk.rank > 1 + has_columns) return false;
  int64_t to_row = has_rows ? walk.stride[0][0] : 0, from_row = has_rows ? walk.stride[1][0] : 0,
          from_column = has_columns ? walk.stride[1][last] : 1;
  int64_t largest = tensor_place(to)->backend->is_host ? LARGEST_ON_HOST
                    : from_column > 1                  ? LARGEST_STRIDED
                                                       : LARGEST;
  if (walk.count > largest || (to_row | from_row | from_column) > UINT32_MAX) return false;
  *piece = (Piece){walk.data[0],
                   walk.data[1],
                   has_rows ? (uint32_t)walk.size[0] : 1,
                   has_columns ? (uint32_t)walk.size[last] : 1,
                   (uint32_t)to_row,
                   (uint32_t)from_row,
                   (uint32_t)from_column};
  return true;
}

bool copy_batch_add(CopyBatch *batch, const Tensor *to, const Tensor *from) {
  BatchedCopyPlan *plan = &batch->plan;
  if (plan->count == 0) {
    batch->place = tensor_place(to);
    plan->dtype = to->dtype;
  }
  bool fits = plan->count < MOST_PIECES && tensor_place(to) == batch->place &&
              tensor_place(from) == batch->place && to->dtype == plan->dtype &&
              from->dtype == plan->dtype && shape_equal(&to->shape, &from->shape) &&
              tensor_count(to) > 0;
  if (!fits || !describe(&plan->pieces[plan->count], to, from)) return false;
  Access *accesses = batch->accesses + (ptrdiff_t)2 * plan->count++;
  accesses[0] = writing(to);
  accesses[1] = reading(from);
  return true;
}

Status copy_batch_submit(CopyBatch *batch) {
  int count = batch->plan.count;
  if (count == 0) return STATUS_OK;
  Status status =
      task_submit(batch->place, &(Task){batch->place->backend->batched_copy, &batch->plan,
                                        offsetof(BatchedCopyPlan, pieces) + count * sizeof(Piece),
                                        batch->accesses, 2 * count});
  batch->plan.count = 0;
  return status;
}

// The bytes that one side of a piece may touch: runs of `width`, each `pitch` after the last.
typedef struct {
  uintptr_t start, end, pitch, width;
} Footprint;

static Footprint footprint(const Piece *piece, const void *data, uintptr_t row_stride,
                           uintptr_t column_stride, size_t element_size) {
  uintptr_t start = (uintptr_t)data, pitch = row_stride * element_size,
            width = ((piece->columns - 1) * column_stride + 1) * element_size;
  return (Footprint){start, start + (piece->rows - 1) * pitch + width, pitch, width};
}

// Slices of one tensor interleave without sharing an element.
static bool are_apart(const Footprint *a, const Footprint *b) {
  if (a->end <= b->start || b->end <= a->start) return true;
  if (a->pitch != b->pitch || a->pitch == 0) return false;
  const Footprint *first = a->start < b->start ? a : b, *second = first == a ? b : a;
  uintptr_t shift = (second->start - first->start) % a->pitch;
  return shift >= first->width && shift + second->width <= a->pitch;
}

// Whether the last piece is independent of the others, whose footprints are in `to` and `from`.
static bool last_is_independent(const BatchedCopyPlan *plan, Footprint *to, Footprint *from) {
  int last = plan->count - 1;
  const Piece *piece = &plan->pieces[last];
  size_t size = dtype_size(plan->dtype);
  to[last] = footprint(piece, piece->to, piece->to_row_stride, 1, size);
  from[last] =
      footprint(piece, piece->from, piece->from_row_stride, piece->from_column_stride, size);
  for (int i = 0; i < last; i++)
    if (!are_apart(&to[last], &to[i]) || !are_apart(&to[last], &from[i]) ||
        !are_apart(&from[last], &to[i]))
      return false;
  return are_apart(&to[last], &from[last]);
}

Status tensor_copy_some(const Copy *copies, int count, int *made) {
  CopyBatch batch;
  Footprint to[MOST_PIECES], from[MOST_PIECES];
  int joined = batch.plan.count = 0;
  while (joined < count && !tensor_overlaps_itself(copies[joined].to) &&
         copy_batch_add(&batch, copies[joined].to, copies[joined].from) &&
         last_is_independent(&batch.plan, to, from))
    joined++;
  batch.plan.count = joined;
  *made = joined > 1 ? joined : 1;
  return joined > 1 ? copy_batch_submit(&batch) : tensor_copy(copies->to, copies->from);
}
