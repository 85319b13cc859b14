// Copies that are laid out alike and lie evenly spaced are one copy with one more dimension, whose
// strides lead from one block of memory to the next. Any two are evenly spaced.
#include "core/tensor/batched_copy.h"

#include <string.h>

#include "core/plans/copy.h"
#include "core/runtime/task.h"
#include "core/tensor/copy.h"
#include "core/tensor/walk.h"

// Beyond this many elements, a copy takes longer than its launch.
enum { LARGEST = 1 << 17 };

static bool is_joinable(Copy copy) {
  Place *place = tensor_place(copy.to);
  int64_t count = tensor_count(copy.to);
  return !place->backend->is_host && tensor_place(copy.from) == place && count > 0 &&
         count <= LARGEST && copy.to->shape.rank < MAX_RANK &&
         shape_equal(&copy.to->shape, &copy.from->shape) && !tensors_overlap(copy.to, copy.from) &&
         !tensor_overlaps_itself(copy.to);
}

static bool are_alike(const Tensor *a, const Tensor *b) {
  return tensor_place(a) == tensor_place(b) && a->dtype == b->dtype &&
         shape_equal(&a->shape, &b->shape) &&
         memcmp(a->stride, b->stride, a->shape.rank * sizeof *a->stride) == 0;
}

// In elements.
static int64_t distance(const Tensor *a, const Tensor *b) {
  return ((intptr_t)tensor_data(b) - (intptr_t)tensor_data(a)) / (int64_t)dtype_size(a->dtype);
}

static bool continues(const Copy *run, int length) {
  Copy next = run[length], last = run[length - 1];
  if (!are_alike(next.to, last.to) || !are_alike(next.from, last.from) ||
      distance(last.to, next.to) != distance(run[0].to, run[1].to) ||
      distance(last.from, next.from) != distance(run[0].from, run[1].from))
    return false;
  for (int i = 0; i <= length; i++)
    if (tensors_overlap(next.to, run[i].from) || tensors_overlap(run[i].to, next.from))
      return false;
  return true;
}

// Slices of one tensor interleave without sharing an element.
static bool targets_are_apart(const Copy *run, int length) {
  Tensor all = *run[0].to;
  int64_t step = distance(run[0].to, run[1].to);
  all.shape.size[all.shape.rank] = length;
  all.stride[all.shape.rank++] = step < 0 ? -step : step;
  return !tensor_overlaps_itself(&all);
}

static Status submit_run(const Copy *run, int length) {
  CopyPlan plan = {run->to->dtype, run->from->dtype};
  Walk *walk = &plan.walk;
  walk_build(walk, (const Tensor *[MAX_OPERANDS]){run->to, run->from});
  for (int d = walk->rank++; d > 0; d--) {
    walk->size[d] = walk->size[d - 1];
    for (int i = 0; i < 2; i++) walk->stride[i][d] = walk->stride[i][d - 1];
  }
  walk->count *= walk->size[0] = length;
  walk->stride[0][0] = distance(run[0].to, run[1].to);
  walk->stride[1][0] = distance(run[0].from, run[1].from);

  Access accesses[2 * MOST_COPIES];
  for (int i = 0; i < length; i++) {
    accesses[i] = writing(run[i].to);
    accesses[length + i] = reading(run[i].from);
  }
  Place *place = tensor_place(run->to);
  return task_submit(place,
                     &(Task){place->backend->copy, &plan, sizeof plan, accesses, 2 * length});
}

Status tensor_copy_some(const Copy *copies, int count, int *made) {
  int length = 1;
  if (is_joinable(*copies))
    while (length < count && continues(copies, length) && targets_are_apart(copies, length + 1))
      length++;
  *made = length;
  return length > 1 ? submit_run(copies, length) : tensor_copy(copies->to, copies->from);
}
