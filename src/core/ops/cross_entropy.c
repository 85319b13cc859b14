#include "core/ops/cross_entropy.h"

#include "core/ops/map.h"
#include "core/ops/operands.h"
#include "core/plans/binary_entropy.h"
#include "core/plans/cross_entropy.h"
#include "core/runtime/task.h"
#include "core/tensor/copy.h"

static Shape without_ones(const Shape *shape, int rank) {
  Shape kept = {0};
  for (int d = 0; d < rank; d++)
    if (shape->size[d] != 1) kept.size[kept.rank++] = shape->size[d];
  return kept;
}

// The targets have the logits' sizes but the last, give or take sizes of 1, or are a vector.
static Status check_call(const CrossEntropyCall *call, int64_t *rows) {
  const Tensor *logits = call->logits, *targets = call->targets;
  TRY(check_floating(logits));
  TRY(check_same_place(logits, targets));
  if (targets->dtype != DTYPE_INT64 && targets->dtype != DTYPE_INT32)
    return INVALID("the targets are %s; they must be class numbers from 1, as int64 or int32. "
                   "Convert them with :long()",
                   dtype_name(targets->dtype));
  int last = logits->shape.rank - 1;
  if (last < 0 || logits->shape.size[last] == 0) return INVALID("the logits have no classes");
  *rows = tensor_count(logits) / logits->shape.size[last];
  Shape leading = without_ones(&logits->shape, last),
        given = without_ones(&targets->shape, targets->shape.rank);
  if (tensor_count(targets) == *rows && (targets->shape.rank == 1 || shape_equal(&leading, &given)))
    return STATUS_OK;
  return INVALID("the logits are %s and the targets %s. The logits' last dimension is the classes, "
                 "and the targets need the others",
                 shape_text(&logits->shape).text, shape_text(&targets->shape).text);
}

static Status submit(const Tensor *result, const Tensor *gradient, const Tensor *statistics,
                     const CrossEntropyCall *call, int64_t rows) {
  const Tensor *given = call->logits;
  int64_t classes = given->shape.size[given->shape.rank - 1];
  OWNED Tensor logits = {0};
  OWNED Tensor targets = {0};
  OWNED Tensor weight = {0};
  TRY(adapt_vector(&weight, call->weight, "option 'weight'", classes, compute_dtype(given->dtype),
                   given));
  if (rows == 0) return tensor_fill(result, scalar_from_real(NAN)); // the mean of nothing
  TRY(tensor_contiguous(&logits, given));
  TRY(tensor_contiguous(&targets, call->targets));
  CrossEntropyPlan plan = {logits.dtype,
                           targets.dtype == DTYPE_INT64,
                           call->ignores,
                           rows,
                           classes,
                           call->ignored,
                           call->smoothing,
                           tensor_data(&logits),
                           tensor_data(&targets),
                           data_if_present(&weight),
                           data_if_present(gradient),
                           tensor_data(result),
                           tensor_data(statistics)};
  Place *place = tensor_place(given);
  return SUBMIT(place, place->backend->cross_entropy, plan, reading(&logits), reading(&targets),
                READING(&weight), reading(gradient), writing(result),
                gradient ? reading(statistics) : writing(statistics));
}

Status tensor_cross_entropy(Tensor *loss, Tensor *statistics, const CrossEntropyCall *call) {
  int64_t rows = 0;
  TRY(check_call(call, &rows));
  TRY(create_vector(loss, 1, call->logits));
  TRY(create_vector(statistics, ROW_STATISTICS * rows + 1, call->logits));
  return submit(loss, NULL, statistics, call, rows);
}

Status tensor_cross_entropy_backward(Tensor *result, const Tensor *gradient,
                                     const Tensor *statistics, const CrossEntropyCall *call) {
  const Tensor *logits = call->logits;
  int64_t rows = 0;
  TRY(check_call(call, &rows));
  OWNED Tensor scale = {0};
  OWNED Tensor saved = {0};
  Dtype dtype = compute_dtype(logits->dtype);
  TRY(adapt_vector(&scale, gradient, "the loss's gradient", 1, dtype, logits));
  TRY(adapt_vector(&saved, statistics, "the statistics", ROW_STATISTICS * rows + 1, dtype, logits));
  if (call->overwrites && tensor_is_contiguous(logits))
    tensor_assign(result, logits);
  else
    TRY(tensor_create(result, tensor_place(logits), logits->dtype, &logits->shape));
  return submit(result, &scale, &saved, call, rows);
}

Status tensor_binary_entropy(Tensor *losses, const Tensor *logits, const Tensor *targets) {
  TRY(check_same_kind(logits, targets));
  int64_t count = tensor_count(logits);
  Dtype dtype = compute_dtype(logits->dtype);
  OWNED Tensor x = {0}, y = {0};
  TRY(adapt_vector(&x, logits, "the logits", count, dtype, logits));
  TRY(adapt_vector(&y, targets, "the targets", count, dtype, logits));
  TRY(create_vector(losses, count, logits));
  if (count == 0) return STATUS_OK;
  BinaryEntropyPlan plan = {dtype, count, tensor_data(&x), tensor_data(&y), tensor_data(losses)};
  Place *place = tensor_place(logits);
  return SUBMIT(place, place->backend->binary_entropy, plan, writing(losses), reading(&x),
                reading(&y));
}
