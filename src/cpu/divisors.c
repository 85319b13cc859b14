#include "cpu/divisors.h"

#include "cpu/convert.h"
#include "cpu/rows.h"
#include "cpu/vectors.h"

enum { CHUNK = 256 };

#define FIND_ZERO(name, CONSTANT, Stored, Value)                     \
  if (dtype == DTYPE_##CONSTANT) {                                   \
    const Stored *x = first;                                         \
    Stored any = 0;                                                  \
    if (stride == 1)                                                 \
      for (int64_t i = 0; i < count; i++) any |= x[i] == 0;          \
    else                                                             \
      for (int64_t i = 0; i < count; i++) any |= x[i * stride] == 0; \
    *found = any;                                                    \
  }
VECTORIZED(find_zero, (Dtype dtype, const void *first, int64_t stride, int64_t count, bool *found),
           (dtype, first, stride, count, found)) {
  INTEGER_DTYPES(FIND_ZERO)
}

static bool has_zero(const MapPlan *plan, int input) {
  const int operand = input + 1;
  const char *data = plan->walk.data[operand];
  if (!data) return plan->constant[input].integer == 0;
  const Dtype dtype = map_input_dtype(plan, input);
  const Walk own = walk_of_operand(&plan->walk, operand);
  bool found = false;
  Row row = {0};
  do
    find_zero(dtype, data + row.offset[operand] * dtype_size(dtype),
              own.stride[operand][own.rank - 1], own.size[own.rank - 1], &found);
  while (!found && next_row(&row, &own));
  return found;
}

static bool chunk_is_sound(const MapPlan *plan, const Row *row, int64_t start, int count) {
  const Walk *walk = &plan->walk;
  const void *first[MAP_INPUTS];
  int64_t stride[MAP_INPUTS], x[MAP_INPUTS][CHUNK];
  for (int i = 0; i < MAP_INPUTS; i++) {
    const char *data = walk->data[i + 1];
    stride[i] = walk->stride[i + 1][walk->rank - 1];
    first[i] =
        data ? data + (row->offset[i + 1] + start * stride[i]) * dtype_size(plan->dtype) : NULL;
  }
  for (int i = 0; i < MAP_INPUTS; i++)
    convert_elements(DTYPE_INT64, x[i], 1, first[i] ? plan->dtype : DTYPE_INT64,
                     first[i] ? first[i] : &plan->constant[i].integer, stride[i], count);
  for (int n = 0; n < count; n++)
    if (divides_by_zero(plan->op, x[0][n], x[1][n], x[2][n])) return false;
  return true;
}

static Scalar bound_of(const MapPlan *plan, int input) {
  const void *element = plan->walk.data[input + 1];
  return element ? scalar_load(plan->dtype, element)
                 : scalar_round(plan->constant[input], compute_dtype(plan->dtype));
}

static bool bounds_are_sound(const MapPlan *plan, Fault *fault) {
  Scalar low = bound_of(plan, 1), high = bound_of(plan, 2);
  bool reversed = dtype_is_float(plan->dtype) ? low.real > high.real : low.integer > high.integer;
  if (reversed && !fault->raised) *fault = (Fault){.raised = FAULT_BOUNDS};
  return !reversed;
}

bool operands_are_sound(const MapPlan *plan, Fault *fault) {
  if (plan->op == MAP_clamp) return bounds_are_sound(plan, fault);
  const int divisor = plan->op == MAP_pow ? 0 : plan->op == MAP_addcdiv ? 2 : 1;
  if (!has_zero(plan, divisor)) return true;
  int64_t length = plan->walk.size[plan->walk.rank - 1];
  Row row = {0};
  do {
    for (int64_t start = 0; start < length; start += CHUNK) {
      if (chunk_is_sound(plan, &row, start, length - start < CHUNK ? (int)(length - start) : CHUNK))
        continue;
      if (!fault->raised) *fault = (Fault){.raised = FAULT_DIVISION};
      return false;
    }
  } while (next_row(&row, &plan->walk));
  return true;
}
