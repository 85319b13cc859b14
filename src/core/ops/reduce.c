#include "core/ops/reduce.h"

#include "core/ops/map.h"
#include "core/plans/reduce.h"
#include "core/runtime/pinned.h"
#include "core/runtime/task.h"
#include "core/tensor/broadcast.h"
#include "core/tensor/copy.h"
#include "core/tensor/lines.h"
#include "core/tensor/result.h"
#include "core/tensor/view.h"

static Status norm_recipe(Recipe *recipe, double power) {
  if (isnan(power)) return INVALID("the power of a norm cannot be NaN");
  if (power == 0 || power == 1)
    *recipe = (Recipe){FOLD_SUM, power == 0 ? TERM_NONZERO : TERM_MAGNITUDE};
  else
    *recipe = (Recipe){power == 2 ? FOLD_SQUARES : FOLD_POWERS, .power = power};
  return STATUS_OK;
}

// `count` elements go into each result.
static Status choose_recipe(Recipe *recipe, const Reduction *reduction, int64_t count) {
  ReduceOp op = reduction->op;
  if (op >= REDUCE_MEAN) TRY(check_floating(reduction->input));
  switch (op) {
  case REDUCE_SUM: *recipe = (Recipe){FOLD_SUM}; break;
  case REDUCE_PRODUCT: *recipe = (Recipe){FOLD_PRODUCT}; break;
  case REDUCE_MIN:
  case REDUCE_MAX:
    if (count == 0)
      return INVALID("there are no elements to choose from in this %s tensor",
                     tensor_text(reduction->input).text);
    *recipe = (Recipe){FOLD_EXTREME, .smallest = op == REDUCE_MIN};
    break;
  case REDUCE_ALL:
  case REDUCE_ANY:
    *recipe = (Recipe){FOLD_SUM, TERM_NONZERO, FINISH_AT_LEAST,
                       .bound = op == REDUCE_ALL ? (double)count : 1};
    break;
  case REDUCE_MEAN:
    *recipe = (Recipe){FOLD_SUM, .finish = FINISH_QUOTIENT, .bound = (double)count};
    break;
  case REDUCE_VARIANCE:
  case REDUCE_DEVIATION:
    *recipe = (Recipe){FOLD_MOMENTS,
                       .finish = op == REDUCE_VARIANCE ? FINISH_QUOTIENT : FINISH_ROOT_OF_QUOTIENT,
                       .bound = (double)(reduction->biased || count == 0 ? count : count - 1)};
    break;
  case REDUCE_LOG_SUM_EXP: *recipe = (Recipe){FOLD_EXPONENTIALS}; break;
  case REDUCE_NORM: return norm_recipe(recipe, reduction->power);
  }
  return STATUS_OK;
}

// `total` is memory that both the device and the host reach.
static Status fold_into(void *total, Recipe recipe, const Tensor *input, const Tensor *paired,
                        Scalar *value) {
  Place *place = tensor_place(input);
  Dtype widest = dtype_is_float(input->dtype) ? DTYPE_FLOAT64 : DTYPE_INT64;
  ReducePlan plan = {recipe, input->dtype, widest, .whole = true};
  lines_covering(&plan.lines, input, paired, total);
  TRY(SUBMIT(place, place->backend->reduce, plan, reading(input), reading(paired)));
  if (!place->backend->is_host) TRY(stream_drain(place->current));
  *value = scalar_load(widest, total);
  return STATUS_OK;
}

static Status fold_whole(Recipe recipe, const Tensor *input, const Tensor *second, Scalar *value) {
  Place *place = tensor_place(input);
  TRY(check_not_recording(place->session, "reading a value"));
  OWNED Tensor conformed = {0};
  if (second) TRY(tensor_conform(&conformed, second, &input->shape));
  const Tensor *paired = second ? &conformed : NULL;
  union {
    double real;
    int64_t integer;
  } total;
  if (place->backend->is_host) return fold_into(&total, recipe, input, paired, value);
  // The kernel writes to the host itself, as a copy would take as long again.
  Pinned *block = NULL;
  TRY(pinned_take(place->session, place->device, sizeof total, &block));
  Status status = fold_into(block->data, recipe, input, paired, value);
  pinned_give_back(block, status == STATUS_OK ? NULL : place->current);
  return status;
}

static Status fold_lines(Recipe recipe, const Tensor *out, const Tensor *positions,
                         const Tensor *input, int dimension) {
  if (tensor_count(out) == 0) return STATUS_OK;
  Place *place = tensor_place(input);
  ReducePlan plan = {recipe, input->dtype, out->dtype};
  if (input->shape.size[dimension] * tensor_count(out) < tensor_count(input)) {
    lines_by_result(&plan.lines, input, out, dimension);
    plan.lines_each = plan.lines.starts.count / tensor_count(out);
  } else {
    lines_along(&plan.lines, (const Tensor *[]){input, out, positions}, dimension);
  }
  return SUBMIT(place, place->backend->reduce, plan, writing(out), writing(positions),
                reading(input));
}

Status tensor_reduce(const Reduction *reduction, Scalar *value) {
  Recipe recipe = {0};
  TRY(choose_recipe(&recipe, reduction, tensor_count(reduction->input)));
  return fold_whole(recipe, reduction->input, NULL, value);
}

Status result_open_totals(Tensor *out, const Tensor *result, const Tensor *input,
                          const Shape *shape) {
  Place *place = tensor_place(input);
  if (dtype_is_float(input->dtype)) return result_open(out, result, place, input->dtype, shape);
  // As in Torch7, the totals of int32 may be asked for as int32.
  if (!result->storage || result->dtype != DTYPE_INT32 || input->dtype != DTYPE_INT32)
    return result_open(out, result, place, DTYPE_INT64, shape);
  TRY(result_open(out, result, place, DTYPE_INT32, shape));
  return tensor_create(out, place, DTYPE_INT64, shape);
}

Status tensor_reduce_along(Tensor *result, Tensor *positions, const Reduction *reduction,
                           int dimension) {
  const Tensor *input = reduction->input;
  Place *place = tensor_place(input);
  Shape shape = input->shape;
  Recipe recipe = {0};
  int64_t count = 1;
  for (int d = 0; d < shape.rank; d++)
    if (d == dimension || reduction->also >> d & 1) count *= shape.size[d], shape.size[d] = 1;
  TRY(choose_recipe(&recipe, reduction, count));
  if (positions && tensors_coincide(positions, result) && (positions == result || result->storage))
    return INVALID("the values and the indices need a tensor each");

  OWNED Tensor out = {0}, found = {0};
  if (reduction->result_dtype)
    TRY(result_open(&out, result, place, *reduction->result_dtype, &shape));
  else if (reduction->op == REDUCE_SUM || reduction->op == REDUCE_PRODUCT)
    TRY(result_open_totals(&out, result, input, &shape));
  else
    TRY(result_open(&out, result, place,
                    recipe.finish == FINISH_AT_LEAST ? DTYPE_UINT8 : input->dtype, &shape));
  if (positions)
    TRY(result_open_plain(&found, positions, place, DTYPE_INT64, &shape,
                          (const Tensor *[]){input, &out, NULL}));
  if (tensors_overlap(&out, input)) TRY(result_divert(&out));

  TRY(fold_lines(recipe, &out, positions ? &found : NULL, input, dimension));
  TRY(result_close(result, &out));
  return positions ? result_close(positions, &found) : STATUS_OK;
}

Status tensor_dot(const Tensor *a, const Tensor *b, Scalar *value) {
  TRY(check_same_kind(a, b));
  if (tensor_count(a) != tensor_count(b))
    return INVALID("sizes %s and %s do not match: both must have the same number of elements",
                   shape_text(&a->shape).text, shape_text(&b->shape).text);
  return fold_whole((Recipe){FOLD_SUM}, a, b, value);
}

Status tensor_distance(const Tensor *a, const Tensor *b, double power, Scalar *value) {
  Recipe recipe = {0};
  TRY(check_same_kind(a, b));
  TRY(check_floating(a));
  TRY(norm_recipe(&recipe, power));
  Shape shape;
  OWNED Tensor first = {0};
  TRY(broadcast_shape(&shape, (const Tensor *[]){a, b}, 2));
  TRY(tensor_conform(&first, a, &shape));
  return fold_whole(recipe, &first, b, value);
}

Status tensor_equal(const Tensor *a, const Tensor *b, bool *equal) {
  TRY(check_same_kind(a, b));
  Scalar differences = scalar_from_integer(1);
  if (shape_equal(&a->shape, &b->shape))
    TRY(fold_whole((Recipe){FOLD_SUM, TERM_NONZERO}, a, b, &differences));
  *equal = differences.integer == 0;
  return STATUS_OK;
}

Status tensor_trace(const Tensor *matrix, Scalar *value) {
  if (matrix->shape.rank != 2)
    return INVALID("needs a matrix, not a %s tensor", tensor_text(matrix).text);
  Tensor diagonal = *matrix;
  view_diagonal(&diagonal);
  return fold_whole((Recipe){FOLD_SUM}, &diagonal, NULL, value);
}

// One factor for each slice across the dimension, as a view of the input's shape.
static Status find_shrinkage(Tensor *factors, Recipe recipe, const Tensor *input, int dimension) {
  int64_t slices = input->shape.size[dimension];
  OWNED Tensor rows = {0};
  Tensor turned = *input;
  view_transpose(&turned, 0, dimension);
  TRY(tensor_conform(&rows, &turned, &(Shape){2, {slices, tensor_count(input) / slices}}));
  TRY(tensor_create(factors, tensor_place(input), input->dtype, &(Shape){2, {slices, 1}}));
  TRY(fold_lines(recipe, factors, NULL, &rows, 1));
  factors->shape = input->shape;
  for (int d = 0; d < input->shape.rank; d++) factors->stride[d] = d == dimension;
  return STATUS_OK;
}

Status tensor_renorm(Tensor *result, const Tensor *input, double power, int dimension,
                     double limit) {
  TRY(check_floating(input));
  if (input->shape.rank < 2)
    return INVALID("needs at least 2 dimensions, not a %s tensor", tensor_text(input).text);
  if (!(power > 0)) return INVALID("the power must be above 0, not %s", number_text(power).text);
  if (!(limit >= 0))
    return INVALID("the largest norm must be 0 or more, not %s", number_text(limit).text);
  Recipe recipe = {0};
  TRY(norm_recipe(&recipe, power));
  recipe.finish = FINISH_SHRINKAGE;
  recipe.bound = limit;

  Place *place = tensor_place(input);
  OWNED Tensor out = {0}, widened = {0}, factors = {0};
  TRY(result_open(&out, result, place, input->dtype, &input->shape));
  if (tensor_count(input) == 0) return result_close(result, &out);
  // In 16 bits the factors would be coarse, or vanish.
  Dtype working = compute_dtype(input->dtype);
  if (working != input->dtype) TRY(tensor_convert(&widened, input, place, working));
  const Tensor *source = widened.storage ? &widened : input;
  TRY(find_shrinkage(&factors, recipe, source, dimension));
  TRY(tensor_map(widened.storage ? &widened : &out, &(MapCall){MAP_mul, {{source}, {&factors}}}));
  if (widened.storage) TRY(tensor_copy(&out, &widened));
  return result_close(result, &out);
}
