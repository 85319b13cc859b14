#include "core/ops/arrange.h"

#include <inttypes.h>

#include "core/ops/map.h"
#include "core/plans/copy.h"
#include "core/runtime/task.h"
#include "core/tensor/copy.h"
#include "core/tensor/view.h"
#include "core/tensor/walk.h"

// Only `copy_disjoint` may be given the view afterwards, since a stride is negative.
static void reverse(Tensor *view, int dimension) {
  view->offset += (view->shape.size[dimension] - 1) * view->stride[dimension];
  view->stride[dimension] = -view->stride[dimension];
}

// The two have one shape and no element in common, but may interleave.
static Status copy_disjoint(const Tensor *to, const Tensor *from) {
  if (tensor_count(to) == 0) return STATUS_OK;
  Place *place = tensor_place(to);
  CopyPlan plan = {to->dtype, from->dtype};
  walk_build(&plan.walk, (const Tensor *[MAX_OPERANDS]){to, from});
  return SUBMIT(place, place->backend->copy, plan, writing(to), reading(from));
}

Status tensor_flip(Tensor *owned, const Tensor *source, Dimensions dimensions) {
  Tensor mirrored = *source;
  for (int d = 0; d < source->shape.rank; d++)
    if (dimensions >> d & 1) reverse(&mirrored, d);
  TRY(tensor_create(owned, tensor_place(source), source->dtype, &source->shape));
  return copy_disjoint(owned, &mirrored);
}

static Status check_padding(const Tensor *source, const Padding *padding, Shape *padded) {
  *padded = source->shape;
  for (int d = 0; d < padded->rank; d++) {
    int64_t before = padding->before[d], after = padding->after[d],
            widest = before > after ? before : after;
    bool reflects = padding->mode == PAD_REFLECT;
    if (padding->mode != PAD_CONSTANT && widest > 0 && padded->size[d] <= (reflects ? widest : 0))
      return INVALID("dimension %d of a %s tensor is too short to %s %" PRId64, d + 1,
                     shape_text(&source->shape).text, reflects ? "reflect" : "replicate", widest);
    padded->size[d] += widest > MAX_ELEMENTS ? MAX_ELEMENTS + 1 : before + after;
  }
  if (padding->single && !dtype_is_float(source->dtype))
    return check_same_kind(source, padding->single);
  return scalar_check(padding->number, source->dtype);
}

static Status fill_constant(const Tensor *margin, const Padding *padding) {
  if (!padding->single) return tensor_fill(margin, padding->number);
  Tensor single = *padding->single;
  tensor_set_contiguous(&single, &(Shape){1, {1}});
  return tensor_copy(margin, &single);
}

// Fills `width` positions from `start`, which counts from the first of `done` and lies outside it.
// With `twice` that is the margin before, and the one after is filled with it.
static Status fill_margin(const Tensor *done, int d, int64_t start, int64_t width, bool twice,
                          const Padding *padding) {
  if (width == 0) return STATUS_OK;
  bool reflects = padding->mode == PAD_REFLECT;
  int64_t size = done->shape.size[d], stride = done->stride[d];
  int64_t origin_before = reflects ? 1 : 0, origin_after = size - 1 - (reflects ? width : 0);
  Tensor to = *done, from = *done;
  to.shape.size[d] = from.shape.size[d] = width;
  to.offset += start * stride;
  from.offset += (start < 0 ? origin_before : origin_after) * stride;
  if (reflects)
    reverse(&from, d);
  else
    from.stride[d] = 0;
  if (twice) {
    TRY(view_insert_dimension(&to, 0));
    TRY(view_insert_dimension(&from, 0));
    to.shape.size[0] = from.shape.size[0] = 2;
    to.stride[0] = (size + width) * stride;
    from.stride[0] = (origin_after - origin_before) * stride;
  }
  return padding->mode == PAD_CONSTANT ? fill_constant(&to, padding) : copy_disjoint(&to, &from);
}

Status tensor_pad(Tensor *owned, const Tensor *source, const Padding *padding) {
  enum { WORTH_MORE_LAUNCHES = 1 << 21, WORTH_MORE_CALLS = 1 << 14, SHORTEST_ROW = 64 };
  Shape shape;
  TRY(check_padding(source, padding, &shape));
  TRY(tensor_create(owned, tensor_place(source), source->dtype, &shape));
  if (tensor_count(owned) == 0) return STATUS_OK;
  Tensor done = *owned;
  done.shape = source->shape;
  for (int d = 0; d < shape.rank; d++) done.offset += padding->before[d] * done.stride[d];
  int64_t fewest = tensor_place(source)->backend->is_host ? WORTH_MORE_CALLS : WORTH_MORE_LAUNCHES;
  bool spares_interior =
      tensor_count(source) >= fewest && shape.size[shape.rank - 1] >= SHORTEST_ROW;
  if (padding->mode == PAD_CONSTANT && (!spares_interior || padding->single)) {
    TRY(fill_constant(owned, padding));
    return copy_disjoint(&done, source);
  }

  TRY(copy_disjoint(&done, source));
  for (int d = shape.rank - 1; d >= 0; d--) {
    int64_t before = padding->before[d], after = padding->after[d];
    bool at_once = before == after && shape.rank < MAX_RANK;
    TRY(fill_margin(&done, d, -before, before, at_once, padding));
    if (!at_once) TRY(fill_margin(&done, d, done.shape.size[d], after, false, padding));
    done.offset -= before * done.stride[d];
    done.shape.size[d] = shape.size[d];
  }
  return STATUS_OK;
}
