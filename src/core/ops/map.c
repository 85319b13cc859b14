#include "core/ops/map.h"

#include <math.h>

#include "core/runtime/task.h"
#include "core/tensor/broadcast.h"
#include "core/tensor/copy.h"
#include "core/tensor/result.h"
#include "core/tensor/walk.h"

#define DEFINITION(name, signature, domain, real, integer) {#name, signature, domain},
const MapDefinition map_definitions[] = {MAP_OPS(DEFINITION)};

static Status submit_map(MapPlan *plan, const Tensor *const operands[MAX_OPERANDS]) {
  if (tensor_count(operands[0]) == 0) return STATUS_OK;
  Place *place = tensor_place(operands[0]);
  walk_build(&plan->walk, operands);
  return SUBMIT(place, place->backend->map, *plan, writing(operands[0]), reading(operands[1]),
                reading(operands[2]), reading(operands[3]));
}

// The error names the user's dtype, which is never the wider of the two.
static Status check_fits(Scalar number, Dtype needed, Dtype dtype) {
  return scalar_check(number, needed) == STATUS_OK ? STATUS_OK : scalar_check(number, dtype);
}

Status refuse_reversed_bounds(double low, double high) {
  return INVALID("the upper bound must be at least the lower, %s, not %s", number_text(low).text,
                 number_text(high).text);
}

static Status check_bounds(const MapCall *call, Dtype dtype) {
  const MapInput *low = &call->input[1], *high = &call->input[2];
  if (low->tensor || high->tensor || call->input[0].tensor->torch7_rules ||
      !(dtype_is_float(dtype) ? low->number.real > high->number.real
                              : low->number.integer > high->number.integer))
    return STATUS_OK;
  return refuse_reversed_bounds(low->number.real, high->number.real);
}

static Status check_numbers(const MapCall *call, Dtype dtype) {
  if (dtype_is_float(dtype)) return STATUS_OK;
  // A number that may land in the result unchanged has to fit it; others only its arithmetic.
  bool stored = call->op == MAP_maskedFill || call->op == MAP_where || call->op == MAP_clamp ||
                call->op == MAP_cmax || call->op == MAP_cmin;
  TRY(check_fits(call->scale, compute_dtype(dtype), dtype));
  for (int i = 0; i < MAP_INPUTS; i++)
    if (!call->input[i].tensor)
      TRY(check_fits(call->input[i].number, stored ? dtype : compute_dtype(dtype), dtype));
  bool divides = call->op == MAP_div || call->op == MAP_fmod || call->op == MAP_remainder;
  if (divides && !call->input[1].tensor && call->input[1].number.integer == 0)
    return INVALID("cannot divide %s elements by 0", dtype_name(dtype));
  return STATUS_OK;
}

// A tensor of one element counts as a number does, and a wider dtype before a narrower one.
static bool outranks(const Tensor *tensor, const Tensor *other) {
  if ((tensor_count(tensor) == 1) != (tensor_count(other) == 1)) return tensor_count(other) == 1;
  return dtype_size(tensor->dtype) > dtype_size(other->dtype);
}

// The dtype to work in, and that of the result. They differ only among operands of several dtypes.
typedef struct {
  Dtype working, stored;
} Dtypes;

// Floating arithmetic also takes uint8 masks, one-element tensors of any dtype, and under autocast
// any floats. `differing` are two operands whose dtypes differ.
static Status mix_dtypes(const MapCall *call, const Tensor *result,
                         const Tensor *const differing[2], Dtypes *dtypes) {
  const MapInput *end = call->input + MAP_INPUTS;
  const Tensor *lead = NULL;
  for (const MapInput *input = call->input; input < end; input++)
    if (input->tensor && !input->is_mask && dtype_is_float(input->tensor->dtype) &&
        (!lead || outranks(input->tensor, lead)))
      lead = input->tensor;
  bool compares = map_definitions[call->op].domain == MAP_COMPARISON,
       into_integers = !compares && result->storage && !dtype_is_float(result->dtype);
  if (!lead || into_integers || differing[0]->torch7_rules)
    return check_same_kind(differing[0], differing[1]);

  *dtypes = (Dtypes){lead->dtype, lead->dtype};
  bool promotes = tensor_place(lead)->session->autograd.promotes;
  for (const MapInput *input = call->input; input < end; input++) {
    const Tensor *tensor = input->tensor;
    if (!tensor || input->is_mask || tensor->dtype == lead->dtype || tensor->dtype == DTYPE_UINT8)
      continue;
    bool is_float = dtype_is_float(tensor->dtype), is_number = tensor_count(tensor) == 1;
    if (!is_number && !(promotes && is_float))
      return check_same_kind(differing[0], tensor == differing[0] ? lead : tensor);
    if (!(compares && is_number)) dtypes->working = compute_dtype(lead->dtype);
    if (is_float && result->storage && result->dtype == tensor->dtype)
      dtypes->stored = tensor->dtype;
  }
  return STATUS_OK;
}

// Checks the inputs against each other, and finds the tensor that leads and the dtypes.
static Status check_inputs(const MapCall *call, const Tensor *result, const Tensor **first,
                           Dtypes *dtypes) {
  const Tensor *typed = NULL, *other = NULL;
  for (const MapInput *input = call->input; input < call->input + MAP_INPUTS; input++) {
    if (!input->tensor) continue;
    if (!*first) *first = input->tensor;
    if (!typed && !input->is_mask) typed = input->tensor;
    if (tensor_place(*first) != tensor_place(input->tensor))
      return check_same_place(*first, input->tensor);
    if (!input->is_mask && input->tensor->dtype != typed->dtype) other = input->tensor;
  }
  if (!*first) return INVALID("needs a tensor among its arguments");
  dtypes->working = dtypes->stored = typed ? typed->dtype : DTYPE_FLOAT32;
  if (other) TRY(mix_dtypes(call, result, (const Tensor *[]){typed, other}, dtypes));
  Dtype dtype = dtypes->stored;
  for (const MapInput *input = call->input; input < call->input + MAP_INPUTS; input++)
    if (input->is_mask) TRY(check_mask(input->tensor, dtype));

  MapDomain domain = map_definitions[call->op].domain;
  if (domain == MAP_FLOATS && !dtype_is_float(dtype)) return check_floating(typed);
  if (domain == MAP_INTEGERS && dtype_is_float(dtype))
    return INVALID("needs an integer dtype, not %s", dtype_name(dtype));
  Status numbers = check_numbers(call, dtype);
  if (numbers == STATUS_OK && call->op == MAP_clamp) return check_bounds(call, dtype);
  if (numbers == STATUS_OK || domain != MAP_COMPARISON) return numbers;
  dtypes->working = DTYPE_FLOAT64; // integers can be compared with any number
  return STATUS_OK;
}

static Status find_shape(Shape *shape, const Tensor *result, const MapCall *call) {
  const Tensor *tensors[MAP_INPUTS];
  int count = 0;
  for (const MapInput *input = call->input; input < call->input + MAP_INPUTS; input++)
    if (input->tensor) tensors[count++] = input->tensor;
  if (result != tensors[0] && !tensors_coincide(result, tensors[0]))
    return broadcast_shape(shape, tensors, count);
  *shape = result->shape;
  return check_broadcast_in_place(tensors, count);
}

// The inputs that had to be converted or rearranged.
typedef struct {
  int count;
  Tensor tensor[MAP_INPUTS];
} Adapted;

static void release_adapted(Adapted *adapted) {
  for (int i = 0; i < adapted->count; i++) tensor_release(&adapted->tensor[i]);
}

static Status adapt(const Tensor **input, Dtype dtype, const Shape *shape, Adapted *adapted) {
  const Tensor *given = *input;
  if (given->dtype == dtype && shape_equal(&given->shape, shape)) return STATUS_OK;
  Tensor *owned = &adapted->tensor[adapted->count++];
  *owned = (Tensor){0};
  *input = owned;
  if (given->dtype == dtype) return tensor_conform(owned, given, shape);
  TRY(tensor_convert(owned, given, tensor_place(given), dtype));
  return tensor_conform(owned, owned, shape);
}

Status tensor_map(Tensor *result, const MapCall *call) {
  const Tensor *first = NULL;
  Dtypes dtypes = {0};
  TRY(check_inputs(call, result, &first, &dtypes));
  MapPlan plan = {call->op, dtypes.working, .scale = call->scale};
  Shape shape;
  TRY(find_shape(&shape, result, call));
  bool compares = map_definitions[call->op].domain == MAP_COMPARISON;
  plan.result_dtype = compares ? DTYPE_UINT8 : plan.dtype;

  OWNED Tensor out = {0};
  __attribute__((cleanup(release_adapted))) Adapted adapted;
  adapted.count = 0;
  const Tensor *operands[MAX_OPERANDS] = {&out};
  for (int i = 0; i < MAP_INPUTS; i++) {
    const MapInput *input = &call->input[i];
    // 0.1 must equal an element that was set to 0.1.
    bool rounds = compares && dtype_is_float(plan.dtype);
    plan.constant[i] = rounds ? scalar_round(input->number, plan.dtype) : input->number;
    operands[i + 1] = input->tensor;
    plan.is_bytes[i] = input->tensor && input->tensor->dtype == DTYPE_UINT8 &&
                       (input->is_mask ||
                        (i < 2 && dtype_is_float(plan.dtype) && tensor_count(input->tensor) > 1));
    if (input->tensor) TRY(adapt(&operands[i + 1], map_input_dtype(&plan, i), &shape, &adapted));
  }

  // As in Torch7, a comparison may also be written to a tensor of the operands' dtype.
  Dtype wanted = !compares                                          ? dtypes.stored
                 : result->storage && result->dtype == first->dtype ? first->dtype
                                                                    : DTYPE_UINT8;
  TRY(result_open(&out, result, tensor_place(first), wanted, &shape));
  bool direct = wanted == plan.result_dtype;
  for (int i = 1; direct && i < MAX_OPERANDS; i++)
    direct =
        !operands[i] || tensors_coincide(&out, operands[i]) || !tensors_overlap(&out, operands[i]);
  if (!direct) TRY(tensor_create(&out, tensor_place(first), plan.result_dtype, &shape));

  TRY(submit_map(&plan, operands));
  if (!result->storage && out.dtype != wanted)
    return tensor_convert(result, &out, tensor_place(first), wanted);
  return result_close(result, &out);
}

Status tensor_fill(const Tensor *tensor, Scalar value) {
  TRY(scalar_check(value, tensor->dtype));
  MapPlan plan = {MAP_fill, tensor->dtype, tensor->dtype, {scalar_round(value, tensor->dtype)}};
  Tensor distinct = *tensor; // an expanded tensor may repeat its elements 2^59 times
  for (int d = 0; d < distinct.shape.rank; d++)
    if (distinct.stride[d] == 0 && distinct.shape.size[d] > 1) distinct.shape.size[d] = 1;
  return submit_map(&plan, (const Tensor *[MAX_OPERANDS]){&distinct});
}

double map_numbers(MapOp op, const double numbers[MAP_INPUTS]) {
  const double a = numbers[0], b = numbers[1], c = numbers[2], s = 1;
#define EVALUATE(name, signature, domain, real, integer) \
  if (op == MAP_##name) return real;
  MAP_OPS(EVALUATE)
  return NAN;
}

Status tensor_scale(Tensor *tensor, const Tensor *source, double factor) {
  if (factor == 0) return tensor_fill(tensor, scalar_from_real(0));
  if (factor == 1) return tensor_copy(tensor, source);
  OWNED Tensor conformed = {0};
  TRY(tensor_conform(&conformed, source, &tensor->shape));
  return tensor_map(tensor,
                    &(MapCall){MAP_mul, {{&conformed}, {.number = scalar_from_real(factor)}}});
}
