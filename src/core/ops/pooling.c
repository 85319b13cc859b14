#include "core/ops/pooling.h"

#include "core/ops/operands.h"
#include "core/runtime/task.h"
#include "core/tensor/copy.h"

static bool is_consistent(PoolingKind kind, const PoolingAxis *axis) {
  int64_t last = axis->output - 1;
  if (axis->input < 1 || axis->output < 1 || axis->dilation < 1) return false;
  if (is_adaptive(kind)) return true;
  if (kind == POOL_MAX || kind == POOL_AVERAGE)
    return axis->size > 0 && axis->stride > 0 &&
           (int64_t)(axis->size - 1) * axis->dilation < LARGEST_SIDE &&
           last * axis->stride <= axis->input + axis->padding;
  return axis->numerator > 0 && axis->denominator > 0 &&
         last * axis->denominator < (int64_t)axis->input * axis->numerator;
}

// gpu.nn has explained any mistake in the user's terms. This keeps the backends inside the memory.
static Status measure(const Pooling *call, Shape *shape) {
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
  return fits ? STATUS_OK : INVALID("the sizes and the window do not agree");
}

// The backward pass only compares them, so their values need no check.
static Status check_winners(const Pooling *call, const Tensor *winners) {
  if (!takes_maximum(call->kind) || (!call->backward && !winners)) return STATUS_OK;
  if (!winners) return INVALID("needs the indices of the forward pass");
  Dtype dtype = call->backward ? winners->dtype : call->winner_dtype;
  bool is_small = (int64_t)call->axis[0].input * call->axis[1].input <= INT32_MAX;
  if (dtype != DTYPE_INT64 && (dtype != DTYPE_INT32 || !is_small))
    return INVALID("the indices must be int64, or int32 if that holds them");
  if (!call->backward) return STATUS_OK;
  if (!shape_equal(&winners->shape, &call->source->shape))
    return INVALID("the indices are %s, but the output's gradient is %s",
                   shape_text(&winners->shape).text, shape_text(&call->source->shape).text);
  return check_same_place(call->source, winners);
}

Status tensor_pool(Tensor *result, Tensor *winners, const Pooling *call) {
  Shape shape;
  TRY(measure(call, &shape));
  TRY(check_winners(call, winners));
  const Tensor *source = call->source;
  Place *place = tensor_place(source);
  OWNED Tensor out = {0}, packed = {0};
  TRY(tensor_create(&out, place, source->dtype, &shape));
  bool finds = winners && !call->backward;
  if (winners)
    TRY(finds ? tensor_create(&packed, place, call->winner_dtype, &shape)
              : tensor_contiguous(&packed, winners));

  if (tensor_count(&out) > 0) {
    PoolingPlan plan = {call->kind, call->backward, source->dtype, {call->axis[0], call->axis[1]}};
    for (int d = 0; d < IMAGE_RANK; d++) {
      plan.size[d] = shape.size[d];
      plan.stride[d] = source->stride[d];
    }
    if (shape.size[IMAGE_CHANNELS] == 1) plan.stride[IMAGE_CHANNELS] = plan.stride[IMAGE_BATCH];
    if (plan.stride[IMAGE_BATCH] == plan.size[IMAGE_CHANNELS] * plan.stride[IMAGE_CHANNELS]) {
      plan.size[IMAGE_CHANNELS] *= plan.size[IMAGE_BATCH]; // the backends take channels together
      plan.size[IMAGE_BATCH] = 1;
    }
    plan.source = tensor_data(source);
    plan.result = tensor_data(&out);
    plan.winners = data_if_present(&packed);
    plan.winner_dtype = packed.dtype;
    TRY(SUBMIT(place, place->backend->pooling, plan, writing(&out), reading(source),
               finds ? writing(&packed) : READING(&packed)));
  }
  if (finds) tensor_assign(winners, &packed);
  tensor_assign(result, &out);
  return STATUS_OK;
}
