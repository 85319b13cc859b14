#include "core/ops/triangle.h"

#include "core/plans/triangle.h"
#include "core/runtime/task.h"
#include "core/tensor/result.h"
#include "core/tensor/walk.h"

Status tensor_triangle(Tensor *result, const Tensor *source, int64_t diagonal, bool upper) {
  int rank = source->shape.rank, sign = upper ? -1 : 1;
  if (rank < 2)
    return INVALID("needs a matrix, or a batch of them, not a %s tensor",
                   shape_text(&source->shape).text);
  Place *place = tensor_place(source);
  OWNED Tensor out = {0};
  TRY(result_open(&out, result, place, source->dtype, &source->shape));
  if (tensor_count(source) == 0) return result_close(result, &out);
  if (!tensors_coincide(&out, source) && tensors_overlap(&out, source)) TRY(result_divert(&out));

  Tensor diagonals = {source->storage, .shape = source->shape};
  diagonals.stride[rank - 2] = -sign;
  diagonals.stride[rank - 1] = sign;
  TrianglePlan plan = {(int)dtype_size(source->dtype), sign * diagonal};
  walk_build(&plan.walk, (const Tensor *[MAX_OPERANDS]){&out, source, &diagonals});
  TRY(SUBMIT(place, place->backend->triangle, plan, writing(&out), reading(source)));
  return result_close(result, &out);
}
