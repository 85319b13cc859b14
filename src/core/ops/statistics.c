#include "core/ops/statistics.h"

#include <float.h>
#include <inttypes.h>

#include "core/ops/generate.h"
#include "core/ops/map.h"
#include "core/ops/reduce.h"
#include "core/ops/scan.h"
#include "core/ops/sort.h"
#include "core/plans/histogram.h"
#include "core/plans/multinomial.h"
#include "core/runtime/task.h"
#include "core/tensor/copy.h"
#include "core/tensor/result.h"
#include "core/tensor/view.h"
#include "core/tensor/walk.h"

static bool suits_counts(Dtype dtype) { return dtype_size(dtype) >= 4; }

// In its own dtype, an element that was set to a bound equals it.
static double bound_for(double bound, Dtype dtype) {
  if (dtype_is_float(dtype)) bound = scalar_round(scalar_from_real(bound), dtype).real;
  return fmin(fmax(bound, -DBL_MAX), DBL_MAX);
}

Status tensor_histogram(Tensor *result, const Tensor *elements, int64_t bins, double from,
                        double to) {
  if (!(from <= to && isfinite(from) && isfinite(to)))
    return INVALID("the range from %s to %s must be finite and must not run backwards",
                   number_text(from).text, number_text(to).text);
  if (result->storage && !suits_counts(result->dtype))
    return INVALID("a %s result cannot hold the counts. Give an int64 one",
                   dtype_name(result->dtype));
  Dtype dtype = elements->dtype;
  HistogramPlan plan = {dtype,
                        result->storage       ? result->dtype
                        : suits_counts(dtype) ? dtype
                                              : DTYPE_INT64,
                        bins,
                        {from, to},
                        {-DBL_MAX, DBL_MAX}};
  if (from < to) plan.counted = (Range){bound_for(from, dtype), bound_for(to, dtype)};

  Place *place = tensor_place(elements);
  OWNED Tensor out = {0};
  TRY(result_open_plain(&out, result, place, plan.result_dtype, &(Shape){1, {bins}},
                        (const Tensor *[]){NULL}));
  if (tensor_count(elements) == 0) {
    TRY(tensor_fill(&out, scalar_from_integer(0)));
  } else {
    walk_build(&plan.walk, (const Tensor *[MAX_OPERANDS]){elements});
    plan.result = tensor_data(&out);
    TRY(SUBMIT(place, place->backend->histogram, plan, writing(&out), reading(elements)));
  }
  return result_close(result, &out);
}

// The tensors of one draw, as matrices. Those that a step does not use have no storage.
typedef struct {
  Tensor weights, largest, numbers, shares, drawn;
} Draw;

static void release_draw(Draw *draw) {
  Tensor *all[] = {&draw->weights, &draw->largest, &draw->numbers, &draw->shares, &draw->drawn};
  for (size_t i = 0; i < sizeof all / sizeof(Tensor *); i++) tensor_release(all[i]);
}

static const Tensor *if_present(const Tensor *tensor) { return tensor->storage ? tensor : NULL; }
static void *data_if_present(const Tensor *tensor) {
  return tensor->storage ? tensor_data(tensor) : NULL;
}

static Status submit_step(const Draw *draw, MultinomialStep step) {
  const Tensor *written =
      step == MULTINOMIAL_TOTAL || step == MULTINOMIAL_RACE ? &draw->numbers : &draw->drawn;
  MultinomialPlan plan = {step,
                          tensor_count(written),
                          written->shape.size[1],
                          draw->weights.shape.size[1],
                          draw->weights.dtype == DTYPE_FLOAT64,
                          tensor_data(&draw->weights),
                          data_if_present(&draw->largest),
                          tensor_data(&draw->numbers),
                          data_if_present(&draw->shares),
                          data_if_present(&draw->drawn)};
  Place *place = tensor_place(written);
  return SUBMIT(place, place->backend->multinomial, plan, writing(written), reading(&draw->weights),
                reading(if_present(&draw->largest)), reading(&draw->numbers),
                reading(if_present(&draw->shares)));
}

static Status create_beside(Tensor *owned, const Tensor *weights, Dtype dtype, int64_t columns) {
  return tensor_create(owned, tensor_place(weights), dtype,
                       &(Shape){2, {weights->shape.size[0], columns}});
}

static Status draw_by_search(Draw *draw, int64_t count) {
  const Tensor *weights = &draw->weights;
  TRY(create_beside(&draw->numbers, weights, DTYPE_FLOAT64,
                    count_segments(weights->shape.size[1])));
  TRY(create_beside(&draw->shares, weights, DTYPE_FLOAT64, count));
  TRY(create_beside(&draw->drawn, weights, DTYPE_INT64, count));
  if (weights->dtype == DTYPE_FLOAT64) {
    OWNED Tensor positions = {0};
    TRY(tensor_reduce_along(&draw->largest, &positions, &(Reduction){REDUCE_MAX, weights}, 1));
  }
  TRY(submit_step(draw, MULTINOMIAL_TOTAL));
  TRY(tensor_scan(&draw->numbers, &draw->numbers, 1, FOLD_SUM));
  TRY(tensor_generate(&draw->shares, GENERATE_UNIFORM, scalar_from_integer(0),
                      scalar_from_integer(1)));
  return submit_step(draw, MULTINOMIAL_SEARCH);
}

static Status draw_by_race(Draw *draw, int64_t count) {
  OWNED Tensor earliest = {0};
  TRY(create_beside(&draw->numbers, &draw->weights, DTYPE_FLOAT64, draw->weights.shape.size[1]));
  TRY(tensor_generate(&draw->numbers, GENERATE_EXPONENTIAL, scalar_from_integer(1), (Scalar){0}));
  TRY(submit_step(draw, MULTINOMIAL_RACE));
  TRY(tensor_sort(&earliest, &draw->drawn, &draw->numbers, &(SortCall){1, 0, count}));
  tensor_assign(&draw->numbers, &earliest);
  return submit_step(draw, MULTINOMIAL_VERIFY);
}

static Status multinomial(Tensor *result, const Tensor *weights, int64_t count, bool replaces) {
  Place *place = tensor_place(weights);
  __attribute__((cleanup(release_draw))) Draw draw = {0};
  Shape shape = weights->shape;
  shape.size[shape.rank - 1] = count;
  Dtype dtype = dtype_is_float(weights->dtype) ? compute_dtype(weights->dtype) : DTYPE_FLOAT64;
  OWNED Tensor out = {0};
  if (result->storage) TRY(result_open(&out, result, place, DTYPE_INT64, &shape));
  TRY(dtype == weights->dtype ? tensor_contiguous(&draw.weights, weights)
                              : tensor_convert(&draw.weights, weights, place, dtype));
  if (shape.rank == 1) TRY(view_insert_dimension(&draw.weights, 0));
  TRY(replaces || count == 1 ? draw_by_search(&draw, count) : draw_by_race(&draw, count));
  if (!place->session->recording) TRY(stream_synchronize(place->current));
  view_reshape(&draw.drawn, &shape);
  if (out.storage) TRY(tensor_copy(&out, &draw.drawn));
  return result_close(result, out.storage ? &out : &draw.drawn);
}

Status tensor_multinomial(Tensor *result, const Tensor *weights, int64_t count, bool replaces) {
  Place *place = tensor_place(weights);
  if (weights->shape.rank > 2 || tensor_count(weights) == 0)
    return INVALID("the weights must be a vector or a matrix with elements, not %s",
                   shape_text(&weights->shape).text);
  int64_t length = weights->shape.size[weights->shape.rank - 1];
  if (!replaces && count > length)
    return INVALID("cannot draw %" PRId64 " of %" PRId64 " without replacement", count, length);
  // A call that fails, or is tried again, must not use up a draw.
  Generator *generator = session_generator(place->session, place->device), before = *generator;
  Status status = multinomial(result, weights, count, replaces);
  if (status != STATUS_OK) *generator = before;
  return status;
}
