#include "core/ops/join.h"

#include "core/tensor/batched_copy.h"
#include "core/tensor/copy.h"
#include "core/tensor/result.h"
#include "core/tensor/view.h"

// An empty tensor or vector, from which a loop may start, joins anything.
static bool is_left_out(const Join *join, const Tensor *tensor) {
  return !join->stacks && tensor->shape.rank <= 1 && tensor_count(tensor) == 0;
}

// The tensor with the result's rank. As in Torch7, the dimensions that it lacks have a size of 1.
static Tensor as_part(const Join *join, const Tensor *tensor, int rank) {
  Tensor part = *tensor;
  while (part.shape.rank < rank)
    view_insert_dimension(&part, join->stacks ? join->dimension : part.shape.rank);
  return part;
}

static Status measure_stack(const Join *join, Shape *shape) {
  Tensor first = *join->tensors[0];
  for (int i = 1; i < join->count; i++) {
    const Tensor *tensor = join->tensors[i];
    TRY(check_same_kind(&first, tensor));
    if (!shape_equal(&first.shape, &tensor->shape))
      return INVALID("cannot stack %s and %s (entry %d): their sizes must match",
                     shape_text(&first.shape).text, shape_text(&tensor->shape).text, i + 1);
  }
  TRY(view_insert_dimension(&first, join->dimension));
  *shape = first.shape;
  shape->size[join->dimension] = join->count;
  return STATUS_OK;
}

static int64_t size_in(const Tensor *tensor, int dimension) {
  return dimension < tensor->shape.rank ? tensor->shape.size[dimension] : 1;
}

// `model` is the first tensor that is not left out.
static Status measure_cat(const Join *join, const Tensor *model, Shape *shape) {
  int dimension = join->dimension;
  shape->rank = dimension + 1;
  for (int d = 0; d < MAX_RANK; d++) shape->size[d] = d == dimension ? 0 : size_in(model, d);
  for (int i = 0; i < join->count; i++) {
    const Tensor *tensor = join->tensors[i];
    if (is_left_out(join, tensor)) continue;
    TRY(check_same_kind(model, tensor));
    if (tensor->shape.rank > shape->rank) shape->rank = tensor->shape.rank;
    for (int d = 0; d < shape->rank; d++)
      if (d != dimension && size_in(tensor, d) != shape->size[d])
        return INVALID("cannot join %s and %s along dimension %d: their other sizes must match",
                       shape_text(&model->shape).text, shape_text(&tensor->shape).text,
                       dimension + 1);
    shape->size[dimension] += size_in(tensor, dimension);
    if (shape->size[dimension] > MAX_ELEMENTS) return shape_check(shape); // before it overflows
  }
  return STATUS_OK;
}

static Status measure(const Join *join, const Tensor **model, Shape *shape) {
  *model = join->tensors[0];
  if (join->stacks) return measure_stack(join, shape);
  for (int i = 0; i < join->count; i++)
    if (!is_left_out(join, join->tensors[i]))
      return measure_cat(join, *model = join->tensors[i], shape);
  for (int i = 0; i < join->count; i++) {
    TRY(check_same_kind(*model, join->tensors[i]));
    shape->rank |= join->tensors[i]->shape.rank;
  }
  return STATUS_OK;
}

static Status copy_parts(const Tensor *out, const Join *join) {
  CopyBatch batch;
  batch.plan.count = 0;
  int64_t start = 0;
  for (int i = 0; i < join->count; i++) {
    if (tensor_count(join->tensors[i]) == 0) continue;
    Tensor part = as_part(join, join->tensors[i], out->shape.rank), place = *out;
    TRY(view_narrow(&place, join->dimension, start, part.shape.size[join->dimension]));
    start += part.shape.size[join->dimension];
    if (batch.plan.count == MOST_PIECES) TRY(copy_batch_submit(&batch));
    if (!copy_batch_add(&batch, &place, &part)) TRY(tensor_copy(&place, &part));
  }
  return copy_batch_submit(&batch);
}

Status tensor_join(Tensor *result, const Join *join) {
  const Tensor *model = NULL;
  Shape shape = {0};
  TRY(measure(join, &model, &shape));
  OWNED Tensor out = {0};
  TRY(result_open(&out, result, tensor_place(model), model->dtype, &shape));
  for (int i = 0; result->storage && i < join->count; i++)
    if (tensors_overlap(&out, join->tensors[i])) TRY(result_divert(&out));
  TRY(copy_parts(&out, join));
  return result_close(result, &out);
}
