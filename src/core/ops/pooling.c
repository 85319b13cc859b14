#include "core/ops/pooling.h"

#include "core/runtime/task.h"

static bool is_consistent(PoolingKind kind, const PoolingAxis *axis) {
  int64_t last = axis->output - 1;
  if (kind == POOL_MAX || kind == POOL_AVERAGE)
    return axis->size > 0 && axis->stride > 0 && last * axis->stride <= axis->input + axis->padding;
  return axis->numerator > 0 && axis->denominator > 0 &&
         last * axis->denominator < (int64_t)axis->input * axis->numerator;
}

// gpu.nn has explained any mistake in the user's terms. This keeps the backends inside the memory.
static Status measure(const Pooling *call, const Tensor *winners, Shape *shape) {
  const Tensor *source = call->source;
  TRY(check_floating(source));
  *shape = source->shape;
  bool fits = shape->rank == IMAGE_RANK;
  for (int a = 0; fits && a < IMAGE_AXES; a++) {
    const PoolingAxis *axis = &call->axis[a];
    int64_t *size = &shape->size[IMAGE_HEIGHT + a];
    fits =
        is_consistent(call->kind, axis) && *size == (call->backward ? axis->output : axis->input);
    *size = call->backward ? axis->input : axis->output;
  }
  if (call->backward && call->kind == POOL_MAX)
    fits = fits && winners && winners->dtype == DTYPE_INT32 && tensor_is_contiguous(winners) &&
           tensor_place(winners) == tensor_place(source) &&
           shape_equal(&winners->shape, &source->shape);
  return fits ? STATUS_OK : INVALID("the sizes and the window do not agree");
}

Status tensor_pool(Tensor *result, Tensor *winners, const Pooling *call) {
  Shape shape;
  TRY(measure(call, winners, &shape));
  const Tensor *source = call->source;
  Place *place = tensor_place(source);
  OWNED Tensor out = {0}, found = {0};
  TRY(tensor_create(&out, place, source->dtype, &shape));
  bool finds = winners && !call->backward;
  if (finds) TRY(tensor_create(&found, place, DTYPE_INT32, &shape));

  if (tensor_count(&out) > 0) {
    PoolingPlan plan = {call->kind, call->backward, source->dtype, {call->axis[0], call->axis[1]}};
    for (int d = 0; d < IMAGE_RANK; d++) {
      plan.size[d] = shape.size[d];
      plan.stride[d] = source->stride[d];
    }
    plan.source = tensor_data(source);
    plan.result = tensor_data(&out);
    if (winners) plan.winners = tensor_data(finds ? &found : winners);
    TRY(SUBMIT(place, place->backend->pooling, plan, writing(&out), reading(source),
               finds ? writing(&found) : reading(winners)));
  }
  if (finds) tensor_assign(winners, &found);
  tensor_assign(result, &out);
  return STATUS_OK;
}
