#include "cpu/formulas.h"

#include <tgmath.h>

#include "cpu/convert.h"
#include "cpu/vectors.h"

// The set of what POWER comes to, for these elements.
enum { BY_ARITHMETIC = 1, BY_EXP2 = 2, BY_POW = 4 };
#undef pow
#undef exp2
#define pow(a, b) (way = BY_POW, (__typeof__(a))0)
#define exp2(b) (way = BY_EXP2, (__typeof__(b))0)
#define DEFINE_SURVEY(name, Real)                                                      \
  VECTORIZED(survey_##name, (const Real *x, const Real *y, int64_t count, int *found), \
             (x, y, count, found)) {                                                   \
    int ways = 0;                                                                      \
    for (int64_t i = 0; i < count; i++) {                                              \
      const Real a = x[i], b = y[i];                                                   \
      int way = BY_ARITHMETIC;                                                         \
      (void)POWER(a, b);                                                               \
      ways |= way;                                                                     \
    }                                                                                  \
    *found = ways;                                                                     \
  }
DEFINE_SURVEY(float32, float)
DEFINE_SURVEY(float64, double)

// For one exponent that needs only arithmetic. A vector loop works out every branch of a formula;
// with the exponent tested before the loop, the compiler keeps only the one that is taken.
#define POWERS_IF(condition)                   \
  if (condition) {                             \
    SIMD for (int64_t i = 0; i < count; i++) { \
      __attribute__((unused)) int way;         \
      to[i] = POWER(x[i], b);                  \
    }                                          \
    return;                                    \
  }
#define DEFINE_RAISE(name, Real)                                                                  \
  VECTORIZED(raise_##name, (void *const *data, int64_t count), (data, count)) {                   \
    const Real *x = data[1], b = *(const Real *)data[2];                                          \
    Real *to = data[0];                                                                           \
    POWERS_IF(b == 2)                                                                             \
    POWERS_IF(b == 0.5F)                                                                          \
    POWERS_IF(b == 3) POWERS_IF(b == -1) POWERS_IF(b == -0.5F) POWERS_IF(b == -2) POWERS_IF(true) \
  }
DEFINE_RAISE(float32, float)
DEFINE_RAISE(float64, double)

// Bounds are the same for every element. Told that they are not NaN, the compiler drops half of the
// comparisons.
#define DEFINE_CLAMP(name, Real)                                                          \
  VECTORIZED(clamp_##name, (void *const *data, int64_t count), (data, count)) {           \
    const Real *x = data[1], low = *(const Real *)data[2], high = *(const Real *)data[3]; \
    Real *to = data[0];                                                                   \
    if (low == low && high == high)                                                       \
      SIMD for (int64_t i = 0; i < count; i++) to[i] = CLAMPED(x[i], low, high);          \
    else                                                                                  \
      for (int64_t i = 0; i < count; i++) to[i] = CLAMPED(x[i], low, high);               \
  }
DEFINE_CLAMP(float32, float)
DEFINE_CLAMP(float64, double)

#include "cpu/staging.h"

// The formulas that are one call of a function of their own name. They need no stages.
// clang-format off
#define SOLE_CALLS(X) \
  X(exp) X(expm1) X(log) X(log1p) X(erf) X(sin) X(cos) X(tan) X(asin) X(acos) X(atan) X(atan2) \
  X(sinh) X(cosh) X(tanh)
// clang-format on
#define IS_OR(name) op == MAP_##name ||
INLINED bool is_sole_call(MapOp op) { return SOLE_CALLS(IS_OR) false; }

#define INPUTS(signature) ((int)sizeof(signature) - 1 - (__builtin_strchr(signature, 's') != NULL))

Formula formula_of(MapOp op) {
#define DESCRIBE(name, signature, domain, real, integer) \
  case MAP_##name:                                       \
    return (Formula){INPUTS(signature), (domain) == MAP_COMPARISON, 1 + 3 * (CALLS(real) > 0)};
  switch (op) {
    MAP_OPS(DESCRIBE)
  default: return (Formula){0};
  }
}

// Vectors hold twice as many 32-bit integers, and divide only floats. A double's quotient truncates
// to the right one.
#define IS_NARROW(a) (sizeof(a) == sizeof(int32_t))
INLINED int32_t narrow_quotient(int32_t a, int32_t b) {
  int32_t quotient = (int32_t)((double)a / (b == 0 || b == -1 ? 1 : b));
  return b == 0 ? 0 : b == -1 ? -a : quotient;
}
INLINED int32_t narrow_shift(int32_t value, bool left, uint32_t places) {
  int32_t most = places < 31 ? (int32_t)places : 31;
  return left ? (places > 31 ? 0 : (int32_t)((uint32_t)value << most)) : value >> most;
}
INLINED int64_t wide_quotient(int64_t a, int64_t b) { return (int64_t)QUOTIENT(a, b); }
INLINED int64_t wide_modulus(int64_t a, int64_t b) { return MODULUS(a, b); }
#undef QUOTIENT
#undef MODULUS
#define EITHER(a, narrow, wide) __builtin_choose_expr(IS_NARROW(a), narrow, wide)
#define QUOTIENT(a, b) EITHER(a, narrow_quotient, wide_quotient)(a, b)
#define MODULUS(a, b) EITHER(a, (b) == 0 ? 0 : (a)-narrow_quotient(a, b) * (b), wide_modulus(a, b))
#define MAGNITUDE(b) ((b) < 0 ? -(uint32_t)(b) : (uint32_t)(b))
#define shift_left(a, b) EITHER(a, narrow_shift(a, (b) > 0, MAGNITUDE(b)), shift_left(a, b))
#define shift_right(a, b) EITHER(a, narrow_shift(a, (b) < 0, MAGNITUDE(b)), shift_right(a, b))

#define READ_INPUTS(signature)                                              \
  __attribute__((unused)) const Value a = x[i];                             \
  __attribute__((unused)) const Value b = INPUTS(signature) > 1 ? y[i] : 0; \
  __attribute__((unused)) const Value c = INPUTS(signature) > 2 ? z[i] : 0
#define CASE(name, signature, domain, excluded, formula)                               \
  case MAP_##name:                                                                     \
    if ((domain) != (excluded) && !is_sole_call(MAP_##name)) {                         \
      typedef __typeof__(__builtin_choose_expr((domain) == MAP_COMPARISON, (uint8_t)0, \
                                               (Element)0)) Result;                    \
      Result *out = result;                                                            \
      EVALUATE(count, READ_INPUTS(signature), out[i], (Result)(Value)(formula))        \
    }                                                                                  \
    break;
#define REAL_CASE(name, signature, domain, real, integer) \
  CASE(name, signature, domain, MAP_INTEGERS, real)
#define INTEGER_CASE(name, signature, domain, real, integer) \
  CASE(name, signature, domain, MAP_FLOATS, integer)

#define APPLY(name) \
  VECTORIZED(name, (const MapPlan *plan, void *const *data, int64_t count), (plan, data, count))
#define DECLARE_OPERANDS(Stored, Working, field)                    \
  typedef Stored Element;                                           \
  typedef Working Value;                                            \
  __attribute__((unused)) const Value s = (Value)plan->scale.field; \
  const Element *x = data[1], *y = data[2], *z = data[3];           \
  void *result = data[0];                                           \
  __attribute__((unused)) STAGES(Value) stages

#define DEFINE_APPLY(name, Stored, Working, CASES, field) \
  APPLY(apply_##name) {                                   \
    DECLARE_OPERANDS(Stored, Working, field);             \
    switch (plan->op) {                                   \
      MAP_OPS(CASES)                                      \
    case MAP_OP_COUNT: break;                             \
    }                                                     \
  }
// NOLINTBEGIN(clang-analyzer-core.*): it cannot work out CALLS, and so skips the stages
DEFINE_APPLY(float32, float, float, REAL_CASE, real)
DEFINE_APPLY(float64, double, double, REAL_CASE, real)
DEFINE_APPLY(int64, int64_t, int64_t, INTEGER_CASE, integer)
DEFINE_APPLY(int32, int32_t, int32_t, INTEGER_CASE, integer)
DEFINE_APPLY(uint8, uint8_t, int32_t, INTEGER_CASE, integer)

// NOLINTEND(clang-analyzer-core.*)

static void apply_as_written(const MapPlan *plan, Dtype dtype, void *const *data, int64_t count) {
  switch (dtype) {
  case DTYPE_FLOAT32: apply_float32(plan, data, count); break;
  case DTYPE_FLOAT64: apply_float64(plan, data, count); break;
  case DTYPE_INT64: apply_int64(plan, data, count); break;
  case DTYPE_INT32: apply_int32(plan, data, count); break;
  default: apply_uint8(plan, data, count);
  }
}

static int survey(Dtype dtype, void *const *data, int64_t count) {
  int ways = 0;
  if (dtype == DTYPE_FLOAT32)
    survey_float32(data[1], data[2], count, &ways);
  else
    survey_float64(data[1], data[2], count, &ways);
  return ways;
}

// The elements of most pieces all go the same one of POWER's ways, and need one call.
static void apply_powers(const MapPlan *plan, Dtype dtype, void *const *data, int64_t count) {
  const int64_t piece = 512;
  if (!plan->walk.data[2] && survey(dtype, data, 1) == BY_ARITHMETIC) {
    (dtype == DTYPE_FLOAT32 ? raise_float32 : raise_float64)(data, count);
    return;
  }
  for (int64_t start = 0; start < count; start += piece) {
    void *part[MAX_OPERANDS];
    for (int i = 0; i < MAX_OPERANDS; i++)
      part[i] = (char *)data[i < 3 ? i : 1] + start * dtype_size(dtype);
    int64_t length = least(piece, count - start);
    switch (survey(dtype, part, length)) {
    case BY_POW: vector_math_into(part[0], MATH_pow, dtype, part[1], part[2], length); break;
    case BY_EXP2: vector_math_into(part[0], MATH_exp2, dtype, part[2], NULL, length); break;
    default: apply_as_written(plan, dtype, part, length);
    }
  }
}

// MATH_FUNCTION_COUNT for any other formula.
static MathFunction sole_call(MapOp op) {
#define SOLE(name) \
  case MAP_##name: return MATH_##name;
  switch (op) {
    SOLE_CALLS(SOLE)
  default: return MATH_FUNCTION_COUNT;
  }
}

void apply_formula(const MapPlan *plan, Dtype dtype, void *const data[MAX_OPERANDS],
                   int64_t count) {
  MathFunction function = sole_call(plan->op);
  if (function != MATH_FUNCTION_COUNT)
    vector_math_into(data[0], function, dtype, data[1], data[2], count);
  else if (plan->op == MAP_pow && dtype_is_float(dtype))
    apply_powers(plan, dtype, data, count);
  else if (plan->op == MAP_clamp && dtype_is_float(dtype))
    (dtype == DTYPE_FLOAT32 ? clamp_float32 : clamp_float64)(data, count);
  else
    apply_as_written(plan, dtype, data, count);
}
