#include "core/ops/matrices.h"

#include "core/plans/cross.h"
#include "core/plans/triangle.h"
#include "core/runtime/task.h"
#include "core/tensor/lines.h"
#include "core/tensor/result.h"
#include "core/tensor/walk.h"

static bool clobbers(const Tensor *out, const Tensor *operand) {
  return !tensors_coincide(out, operand) && tensors_overlap(out, operand);
}

Status tensor_triangle(Tensor *result, const Tensor *source, int64_t diagonal, bool upper) {
  int rank = source->shape.rank, sign = upper ? -1 : 1;
  if (rank < 2)
    return INVALID("needs a matrix, or a batch of them, not a %s tensor",
                   shape_text(&source->shape).text);
  Place *place = tensor_place(source);
  OWNED Tensor out = {0};
  TRY(result_open(&out, result, place, source->dtype, &source->shape));
  if (tensor_count(source) == 0) return result_close(result, &out);
  if (clobbers(&out, source)) TRY(result_divert(&out));

  Tensor diagonals = {source->storage, .shape = source->shape};
  diagonals.stride[rank - 2] = -sign;
  diagonals.stride[rank - 1] = sign;
  TrianglePlan plan = {(int)dtype_size(source->dtype), sign * diagonal};
  walk_build(&plan.walk, (const Tensor *[MAX_OPERANDS]){&out, source, &diagonals});
  TRY(SUBMIT(place, place->backend->triangle, plan, writing(&out), reading(source)));
  return result_close(result, &out);
}

Status tensor_cross(Tensor *result, const Tensor *a, const Tensor *b, int dimension) {
  const Shape *shape = &a->shape;
  TRY(check_same_kind(a, b));
  if (!shape_equal(shape, &b->shape))
    return INVALID("sizes %s and %s do not match", shape_text(shape).text,
                   shape_text(&b->shape).text);
  for (int d = 0; dimension < 0 && d < shape->rank; d++)
    if (shape->size[d] == 3) dimension = d;
  if (dimension < 0)
    return INVALID("a %s tensor has no dimension of size 3", shape_text(shape).text);
  if (shape->size[dimension] != 3)
    return INVALID("dimension %d of a %s tensor does not have a size of 3", dimension + 1,
                   shape_text(shape).text);
  Place *place = tensor_place(a);
  OWNED Tensor out = {0};
  TRY(result_open(&out, result, place, a->dtype, shape));
  if (tensor_count(a) == 0) return result_close(result, &out);
  if (clobbers(&out, a) || clobbers(&out, b)) TRY(result_divert(&out));
  CrossPlan plan = {a->dtype};
  lines_along(&plan.lines, (const Tensor *[]){a, &out, b}, dimension);
  TRY(SUBMIT(place, place->backend->cross, plan, writing(&out), reading(a), reading(b)));
  return result_close(result, &out);
}
