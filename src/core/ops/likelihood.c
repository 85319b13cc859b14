#include "core/ops/likelihood.h"

#include "core/ops/operands.h"
#include "core/plans/likelihood.h"
#include "core/runtime/task.h"
#include "core/tensor/copy.h"

// The Torch7 bridge has explained any mistake in the user's terms.
static Status check_call(const LikelihoodCall *call) {
  const Tensor *scores = call->scores;
  TRY(check_floating(scores));
  TRY(check_same_place(scores, call->targets));
  bool fits = scores->shape.rank >= 2 && tensor_count(scores) > 0 &&
              call->targets->dtype == DTYPE_INT64 &&
              tensor_count(call->targets) == tensor_count(scores) / scores->shape.size[1];
  return fits ? STATUS_OK : INVALID("the scores and the targets do not agree");
}

// `scores` is NULL on the way backward.
static Status submit(const Tensor *result, const Tensor *scores, const LikelihoodCall *call) {
  const Tensor *given = call->scores;
  int64_t count = tensor_count(call->targets), classes = given->shape.size[1];
  OWNED Tensor targets = {0}, weight = {0};
  TRY(adapt_vector(&weight, call->weight, "the weights", classes, compute_dtype(given->dtype),
                   given));
  TRY(tensor_contiguous(&targets, call->targets));
  LikelihoodPlan plan = {.dtype = given->dtype,
                         .averages = call->averages,
                         .count = count,
                         .classes = classes,
                         .places = count / given->shape.size[0],
                         .ignored = call->ignored,
                         .targets = tensor_data(&targets),
                         .weight = data_if_present(&weight),
                         .scores = data_if_present(scores),
                         .result = tensor_data(result)};
  Place *place = tensor_place(given);
  return SUBMIT(place, place->backend->likelihood, plan, writing(result), reading(scores),
                reading(&targets), READING(&weight));
}

Status tensor_likelihood(Tensor *sums, const LikelihoodCall *call) {
  TRY(check_call(call));
  OWNED Tensor scores = {0};
  TRY(tensor_contiguous(&scores, call->scores));
  TRY(tensor_create(sums, tensor_place(&scores), scores.dtype, &(Shape){1, {2}}));
  return submit(sums, &scores, call);
}

Status tensor_likelihood_backward(const LikelihoodCall *call) {
  TRY(check_call(call));
  if (!tensor_is_contiguous(call->scores)) return INVALID("the gradient must be contiguous");
  TRY(check_writable(call->scores));
  return submit(call->scores, NULL, call);
}
