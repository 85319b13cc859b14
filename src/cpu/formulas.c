#include "cpu/formulas.h"

#include "cpu/staging.h"

Formula formula_of(MapOp op) {
#define DESCRIBE(name, signature, domain, real, integer)                                      \
  case MAP_##name:                                                                            \
    return (Formula){(int)sizeof(signature) - 1 - (__builtin_strchr(signature, 's') != NULL), \
                     (domain) == MAP_COMPARISON, 1 + 3 * (CALLS(real) > 0)};
  switch (op) {
    MAP_OPS(DESCRIBE)
  default: return (Formula){0};
  }
}

#define INPUT(name, from) __attribute__((unused)) const Value name = (from)[i]
#define CASE(name, domain, excluded, formula)                                                  \
  case MAP_##name:                                                                             \
    if ((domain) != (excluded)) {                                                              \
      typedef __typeof__(__builtin_choose_expr((domain) == MAP_COMPARISON, (uint8_t)0,         \
                                               (Element)0)) Result;                            \
      Result *out = result;                                                                    \
      EVALUATE(count, INPUT(a, x); INPUT(b, y); INPUT(c, z), out[i], (Result)(Value)(formula)) \
    }                                                                                          \
    break;
#define REAL_CASE(name, signature, domain, real, integer) CASE(name, domain, MAP_INTEGERS, real)
#define INTEGER_CASE(name, signature, domain, real, integer) CASE(name, domain, MAP_FLOATS, integer)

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

// A vector loop works out every branch of a formula. With the exponent tested before the loop, the
// compiler keeps only the one that is taken.
#define POWERS_IF(condition)                                          \
  if (condition) {                                                    \
    EVALUATE(count, INPUT(a, x), ((Element *)result)[i], POWER(a, b)) \
    return;                                                           \
  }
#define DEFINE_RAISE(name, Real)                                                                  \
  APPLY(raise_##name) {                                                                           \
    DECLARE_OPERANDS(Real, Real, real);                                                           \
    (void)z;                                                                                      \
    const Value b = *y;                                                                           \
    POWERS_IF(b == 2)                                                                             \
    POWERS_IF(b == 0.5F)                                                                          \
    POWERS_IF(b == 3) POWERS_IF(b == -1) POWERS_IF(b == -0.5F) POWERS_IF(b == -2) POWERS_IF(true) \
  }
DEFINE_RAISE(float32, float)
DEFINE_RAISE(float64, double)
// NOLINTEND(clang-analyzer-core.*)

void apply_formula(const MapPlan *plan, Dtype dtype, void *const data[MAX_OPERANDS],
                   int64_t count) {
  bool raises = plan->op == MAP_pow && !plan->walk.data[2];
  switch (dtype) {
  case DTYPE_FLOAT32: (raises ? raise_float32 : apply_float32)(plan, data, count); break;
  case DTYPE_FLOAT64: (raises ? raise_float64 : apply_float64)(plan, data, count); break;
  case DTYPE_INT64: apply_int64(plan, data, count); break;
  case DTYPE_INT32: apply_int32(plan, data, count); break;
  default: apply_uint8(plan, data, count);
  }
}
