#include "core/ops/convolution.h"

#include <string.h>

#include "core/ops/im2col.h"
#include "core/ops/map.h"
#include "core/ops/operands.h"
#include "core/runtime/task.h"
#include "core/tensor/copy.h"
#include "core/tensor/result.h"
#include "core/tensor/view.h"

static const Tensor *an_operand(const Convolution *call) {
  return call->tensor[call->written == CONVOLUTION_X ? CONVOLUTION_Y : CONVOLUTION_X];
}

static bool is_consistent(const ConvolutionProblem *problem) {
  const ConvolutionWindow *window = &problem->window;
  const int64_t *x = problem->size[CONVOLUTION_X], *w = problem->size[CONVOLUTION_W],
                *y = problem->size[CONVOLUTION_Y];
  for (int axis = 0; axis < IMAGE_AXES; axis++)
    if (window->stride[axis] < 1 || window->dilation[axis] < 1 || window->padding[axis] < 0)
      return false;
  return window->groups >= 1 && x[IMAGE_BATCH] == y[IMAGE_BATCH] && w[0] == y[IMAGE_CHANNELS] &&
         w[0] % window->groups == 0 && x[IMAGE_CHANNELS] == w[1] * window->groups;
}

// gpu.nn has explained any mistake in the user's terms. This keeps the backends inside the memory.
static Status pose(const Convolution *call, ConvolutionProblem *problem) {
  const Tensor *first = an_operand(call);
  TRY(check_floating(first));
  TRY(shape_check(&call->shape));
  *problem = (ConvolutionProblem){call->written, first->dtype, call->window};
  for (ConvolutionTensor t = 0; t < CONVOLUTION_TENSORS; t++) {
    if (t != call->written) TRY(check_same_kind(first, call->tensor[t]));
    const Shape *shape = t == call->written ? &call->shape : &call->tensor[t]->shape;
    if (shape->rank != IMAGE_RANK)
      return INVALID("needs 4 dimensions, not %s", shape_text(shape).text);
    memcpy(problem->size[t], shape->size, sizeof problem->size[t]);
  }
  if (call->bias) TRY(check_same_kind(first, call->bias));
  bool bias_fits =
      !call->bias || shape_equal(&call->bias->shape, &(Shape){1, {call->shape.size[1]}});
  return bias_fits && is_consistent(problem) ? STATUS_OK
                                             : INVALID("the sizes and the window do not agree");
}

// Alignment would otherwise choose the kernel, and so the result's last bits.
static bool is_aligned(const Tensor *tensor) {
  return (uintptr_t)tensor_data(tensor) % CONVOLUTION_ALIGNMENT == 0;
}

static Status pack(Tensor *owned, const Tensor *tensor) {
  return is_aligned(tensor) ? tensor_contiguous(owned, tensor) : tensor_clone(owned, tensor);
}

static Status submit(const ConvolutionProblem *problem, const Tensor *const *tensors,
                     const Tensor *bias) {
  Place *place = tensor_place(tensors[0]);
  const Operation *operation = place->backend->convolution;
  ConvolutionPlan plan = {*problem, .bias = data_if_present(bias)};
  TRY(operation->prepare(place->device, &plan, &(Preparation){0})); // before anything is copied
  ConvolutionTensor out = problem->written, a = (out + 1) % CONVOLUTION_TENSORS,
                    b = (out + 2) % CONVOLUTION_TENSORS;
  OWNED Tensor first = {0}, second = {0};
  TRY(pack(&first, tensors[a]));
  TRY(pack(&second, tensors[b]));
  plan.data[out] = tensor_data(tensors[out]);
  plan.data[a] = tensor_data(&first);
  plan.data[b] = tensor_data(&second);
  return SUBMIT(place, operation, plan, writing(tensors[out]), reading(&first), reading(&second),
                reading(bias));
}

static Status add_bias(Tensor *out, const Tensor *bias) {
  Tensor channels = *bias;
  TRY(view_insert_dimension(&channels, 1));
  TRY(view_insert_dimension(&channels, 1));
  view_expand(&channels, &out->shape);
  return tensor_map(out, &(MapCall){MAP_add, {{out}, {&channels}}, UNIT_SCALE});
}

static Status convolve(Tensor *out, const Convolution *call, const ConvolutionProblem *problem) {
  const Tensor *tensors[CONVOLUTION_TENSORS];
  bool is_empty = false;
  for (ConvolutionTensor t = 0; t < CONVOLUTION_TENSORS; t++) {
    tensors[t] = t == call->written ? out : call->tensor[t];
    is_empty |= tensor_count(tensors[t]) == 0;
  }
  bool asks = !is_empty && !call->composed;
  Status status = asks && call->bias && tensor_is_contiguous(call->bias)
                      ? submit(problem, tensors, call->bias)
                      : STATUS_DECLINED;
  if (status != STATUS_DECLINED) return status;
  if (asks) status = submit(problem, tensors, NULL);
  if (status == STATUS_DECLINED)
    status = is_empty ? tensor_fill(out, (Scalar){0}) : convolve_by_products(problem, tensors);
  return status == STATUS_OK && call->bias ? add_bias(out, call->bias) : status;
}

Status tensor_convolve(Tensor *result, const Convolution *call) {
  ConvolutionProblem problem;
  TRY(pose(call, &problem));
  OWNED Tensor out = {0};
  const Tensor *operands[] = {call->tensor[(call->written + 1) % CONVOLUTION_TENSORS],
                              call->tensor[(call->written + 2) % CONVOLUTION_TENSORS], call->bias,
                              NULL};
  TRY(result_open_plain(&out, result, tensor_place(operands[0]), problem.dtype, &call->shape,
                        operands));
  if (!is_aligned(&out)) TRY(result_divert(&out));
  TRY(convolve(&out, call, &problem));
  return result_close(result, &out);
}
