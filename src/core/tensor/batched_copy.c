#include "core/tensor/batched_copy.h"

#include <stddef.h>
#include <string.h>

#include "core/plans/footprint.h"
#include "core/runtime/task.h"
#include "core/tensor/copy.h"
#include "core/tensor/walk.h"

// The most elements of a piece. Beyond, a copy takes longer than its launch, and an ordinary one is
// better at sharing out cores, at transposing, and at a long run among misaligned neighbours.
static int64_t largest_piece(const Place *place, bool has_rows, int64_t from_column_stride) {
  if (place->backend->is_host) return 1 << 14;
  if (from_column_stride > (has_rows ? 4 : 1)) return 1 << 17;
  return has_rows ? 1 << 30 : 1 << 22;
}

static bool describe(Piece *piece, const Tensor *to, const Tensor *from) {
  Walk walk;
  walk_build(&walk, (const Tensor *[MAX_OPERANDS]){to, from});
  int last = walk.rank - 1;
  bool has_columns = walk.stride[0][last] == 1, has_rows = walk.rank > has_columns;
  if (walk.rank > 1 + has_columns) return false;
  int64_t to_row = has_rows ? walk.stride[0][0] : 0, from_row = has_rows ? walk.stride[1][0] : 0,
          from_column = has_columns ? walk.stride[1][last] : 1;
  if (walk.count > largest_piece(tensor_place(to), has_rows, from_column) ||
      (to_row | from_row | from_column) > UINT32_MAX)
    return false;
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

static Footprint footprint(const Piece *piece, const void *data, uintptr_t row_stride,
                           uintptr_t column_stride, size_t element_size) {
  uintptr_t start = (uintptr_t)data, pitch = row_stride * element_size,
            width = ((piece->columns - 1) * column_stride + 1) * element_size;
  return (Footprint){start, start + (piece->rows - 1) * pitch + width, pitch, width};
}

// Footprints by rising start. None is longer than `longest`, which bounds a search.
typedef struct {
  int count;
  uintptr_t longest;
  Footprint sorted[MOST_PIECES];
} Footprints;

static int count_starting_before(const Footprints *all, uintptr_t address) {
  int low = 0;
  for (int high = all->count; low < high;) {
    int middle = (low + high) / 2;
    if (all->sorted[middle].start < address)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

static bool is_apart_from_all(const Footprints *all, const Footprint *one) {
  for (int i = count_starting_before(all, one->end) - 1;
       i >= 0 && all->sorted[i].start + all->longest > one->start; i--)
    if (!are_apart(&all->sorted[i], one)) return false;
  return true;
}

static void insert(Footprints *all, const Footprint *one) {
  int at = count_starting_before(all, one->start + 1);
  memmove(&all->sorted[at + 1], &all->sorted[at], (all->count++ - at) * sizeof *one);
  all->sorted[at] = *one;
  if (one->end - one->start > all->longest) all->longest = one->end - one->start;
}

// Notes what the last piece writes and reads, if it is independent of the others.
static bool admit_last(const BatchedCopyPlan *plan, Footprints *written, Footprints *read) {
  const Piece *piece = &plan->pieces[plan->count - 1];
  size_t size = dtype_size(plan->dtype);
  Footprint to = footprint(piece, piece->to, piece->to_row_stride, 1, size),
            from = footprint(piece, piece->from, piece->from_row_stride, piece->from_column_stride,
                             size);
  if (!are_apart(&to, &from) || !is_apart_from_all(written, &to) ||
      !is_apart_from_all(written, &from) || !is_apart_from_all(read, &to))
    return false;
  insert(written, &to);
  insert(read, &from);
  return true;
}

Status tensor_copy_some(const Copy *copies, int count, int *made) {
  CopyBatch batch;
  Footprints written, read;
  written.count = read.count = 0;
  written.longest = read.longest = 0;
  int joined = batch.plan.count = 0;
  while (joined < count && !tensor_overlaps_itself(copies[joined].to) &&
         copy_batch_add(&batch, copies[joined].to, copies[joined].from) &&
         admit_last(&batch.plan, &written, &read))
    joined++;
  batch.plan.count = joined;
  *made = joined > 1 ? joined : 1;
  return joined > 1 ? copy_batch_submit(&batch) : tensor_copy(copies->to, copies->from);
}
