#include "core/ops/generate.h"

#include <math.h>

#include "core/graph/graph.h"
#include "core/ops/map.h"
#include "core/plans/generate_strided.h"
#include "core/tensor/broadcast.h"
#include "core/tensor/copy.h"
#include "core/tensor/result.h"
#include "core/tensor/walk.h"

static Status require(bool holds, const char *what, double given, const char *expected) {
  return holds ? STATUS_OK
               : INVALID("%s must be %s, not %s", what, expected, number_text(given).text);
}

static Status check_parameters(const Tensor *tensor, const GeneratePlan *plan) {
  double p = plan->p.real, q = plan->q.real;
  if (!isfinite(p) || !isfinite(q))
    return INVALID("needs finite numbers, not %s", number_text(isfinite(p) ? q : p).text);
  switch (plan->distribution) {
  case GENERATE_SEQUENCE: return STATUS_OK;
  case GENERATE_LINSPACE:
  case GENERATE_LOGSPACE: break;
  case GENERATE_BERNOULLI: return require(p >= 0 && p <= 1, "the probability", p, "from 0 to 1");
  case GENERATE_GEOMETRIC: return require(p > 0 && p < 1, "the probability", p, "between 0 and 1");
  case GENERATE_INTEGER:
    TRY(scalar_check(plan->p, dtype_is_float(plan->dtype) ? DTYPE_INT64 : plan->dtype));
    TRY(scalar_check(plan->q, dtype_is_float(plan->dtype) ? DTYPE_INT64 : plan->dtype));
    return plan->p.integer <= plan->q.integer ? STATUS_OK : refuse_reversed_bounds(p, q);
  case GENERATE_UNIFORM: {
    if (p > q && !tensor->torch7_rules) return refuse_reversed_bounds(p, q);
    Scalar farthest = fabs(p) > fabs(q) ? plan->p : plan->q;
    if (isinf(scalar_round(farthest, plan->dtype).real))
      return INVALID("%s is out of range for %s", number_text(farthest.real).text,
                     dtype_name(plan->dtype));
    break;
  }
  case GENERATE_EXPONENTIAL: TRY(require(p > 0, "the rate", p, "above 0")); break;
  default: TRY(require(q >= 0, "the spread", q, "at least 0"));
  }
  return check_floating(tensor);
}

// The value of the dtype that is nearest to `bound` on the side of `toward`, and is not `bound`.
static double next_inside(double bound, double toward, Dtype dtype) {
  double gap = nextafter(bound, toward) - bound, inside = bound;
  // Smaller gaps than this are lost in a float32, and next to 0 there are 900 of them to try.
  if (dtype != DTYPE_FLOAT64) gap = copysign(fmax(fabs(bound) * 0x1p-26, 0x1p-151), gap);
  for (; gap > 0 ? inside <= bound : inside >= bound; gap *= 2)
    inside = scalar_round(scalar_from_real(bound + gap), dtype).real;
  return inside;
}

// Beyond 2^24 a float32 skips whole numbers, and rounding must not carry a sample past a bound.
static Status fit_integer_bounds(GeneratePlan *plan) {
  double p = plan->p.real, q = plan->q.real;
  if (scalar_round(plan->p, plan->dtype).real < p)
    plan->p = scalar_from_real(next_inside(p, INFINITY, plan->dtype));
  if (scalar_round(plan->q, plan->dtype).real > q)
    plan->q = scalar_from_real(next_inside(q, -INFINITY, plan->dtype));
  if (plan->p.real <= q && plan->q.real >= p) return STATUS_OK;
  return INVALID("%s holds no number from %s to %s. Use a wider dtype", dtype_name(plan->dtype),
                 number_text(p).text, number_text(q).text);
}

static void set_uniform_bounds(GeneratePlan *plan) {
  double p = plan->p.real, q = plan->q.real;
  double first = scalar_round(plan->p, plan->dtype).real,
         last = p == q ? first : next_inside(q, p, plan->dtype);
  plan->lowest = fmin(first, last);
  plan->highest = fmax(first, last);
}

static GeneratePlan plan_for(const Tensor *tensor, Distribution distribution, Scalar p, Scalar q) {
  return (GeneratePlan){distribution, tensor->dtype, NULL, tensor_count(tensor), p, q,
                        -INFINITY,    INFINITY};
}

static Status generate_strided(const Tensor *tensor, const GeneratePlan *samples) {
  Place *place = tensor_place(tensor);
  StridedGeneratePlan plan = {*samples};
  Tensor positions = {tensor->storage};
  tensor_set_contiguous(&positions, &tensor->shape);
  walk_build(&plan.walk, (const Tensor *[MAX_OPERANDS]){&positions, tensor});
  plan.walk.data[GENERATED_POSITION] = NULL;
  plan.samples.data = tensor_data(tensor);
  return SUBMIT(place, place->backend->generate_strided, plan, writing(tensor));
}

static Status generate(const Tensor *tensor, GeneratePlan plan, const Tensor *chances) {
  Place *place = tensor_place(tensor);
  Distribution distribution = plan.distribution;
  TRY(check_parameters(tensor, &plan));
  TRY(check_writable(tensor));
  if (plan.count == 0) return STATUS_OK;
  if (distribution == GENERATE_UNIFORM) set_uniform_bounds(&plan);
  if (distribution == GENERATE_EXPONENTIAL || distribution == GENERATE_LOG_NORMAL)
    plan.lowest = next_inside(0, 1, plan.dtype);
  if (distribution == GENERATE_GEOMETRIC) plan.q = scalar_from_real(-1 / log(plan.p.real));
  if (distribution == GENERATE_INTEGER) TRY(fit_integer_bounds(&plan));

  bool random = is_random(distribution);
  Generator *generator = session_generator(place->session, place->device);
  uint64_t *draws = &generator->draws;
  if (random && place->session->recording)
    TRY(graph_generator(place->session->recording, &plan.at_replay, &draws));
  plan.generator = (Generator){generator->seed, *draws};

  if (random && !chances && !tensor_is_contiguous(tensor)) {
    Status status = generate_strided(tensor, &plan);
    *draws += status == STATUS_OK;
    if (status != STATUS_DECLINED) return status;
  }
  OWNED Tensor out = {0};
  tensor_assign(&out, tensor);
  bool clobbers = chances && tensors_overlap(&out, chances) && !tensors_coincide(&out, chances);
  if (!tensor_is_contiguous(&out) || clobbers) TRY(result_divert(&out));
  plan.data = tensor_data(&out);
  TRY(SUBMIT(place, place->backend->generate, plan, writing(&out), reading(chances)));
  *draws += random;
  return tensor_copy(tensor, &out);
}

Status tensor_generate(const Tensor *tensor, Distribution distribution, Scalar p, Scalar q) {
  return generate(tensor, plan_for(tensor, distribution, p, q), NULL);
}

Status tensor_range(const Tensor *tensor, Scalar start, Scalar step, double end) {
  GeneratePlan plan = plan_for(tensor, GENERATE_SEQUENCE, start, step);
  plan.lowest = fmin(start.real, end);
  plan.highest = fmax(start.real, end);
  return generate(tensor, plan, NULL);
}

Status tensor_bernoulli(const Tensor *tensor, const Tensor *probabilities) {
  OWNED Tensor chances = {0};
  TRY(check_same_place(tensor, probabilities));
  TRY(check_floating(probabilities));
  TRY(check_operand_fits(tensor, probabilities));
  GeneratePlan plan = plan_for(tensor, GENERATE_BERNOULLI, (Scalar){0}, (Scalar){0});
  plan.chance_dtype = compute_dtype(probabilities->dtype);
  TRY(tensor_conform(&chances, probabilities, &tensor->shape));
  if (chances.dtype != plan.chance_dtype)
    TRY(tensor_convert(&chances, &chances, tensor_place(tensor), plan.chance_dtype));
  TRY(tensor_contiguous(&chances, &chances));
  plan.chances = tensor_data(&chances);
  return generate(tensor, plan, &chances);
}
