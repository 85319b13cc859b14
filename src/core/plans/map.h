// Elementwise operations. This one list defines each of them for Lua, the CPU and the GPU.
//
// An expression uses the inputs a, b and c, and the scale s. The signature lists what Lua passes:
//   T  a tensor        N  a number        V  either
//   M  a mask          s  an optional scale before a tensor; 1 if left out
#pragma once

#include "core/base/dtype.h"
#include "core/plans/shared.h"
#include "core/plans/walk.h"

// clang-format off
#define MAP_OPS(X) \
  FOR_ALL(X, fill,       "N",    a) \
  FOR_EACH(X, add,       "TsV",  a + s * b,                  WRAP(a) + WRAP(s) * b) \
  FOR_EACH(X, csub,      "TsV",  a - s * b,                  WRAP(a) - WRAP(s) * b) \
  FOR_EACH(X, mul,       "TV",   a * b,                      WRAP(a) * b) \
  FOR_EACH(X, addcmul,   "TsTT", a + s * b * c,              WRAP(a) + WRAP(s) * b * c) \
  FOR_EACH(X, neg,       "T",    -a,                         -WRAP(a)) \
  FOR_EACH(X, sign,      "T",    isnan(a) ? a : SIGN(a),     SIGN(a)) \
  FOR_ALL(X, relu,       "T",    a < 0 ? 0 : a) \
  FOR_ALL(X, clamp,      "TNN",  CLAMPED(a, b, c)) \
  FOR_ALL(X, maskedFill, "TMN",  b != 0 ? c : a) \
  FOR_ALL(X, where,      "MVV",  a != 0 ? b : c) \
  FOR_EACH(X, abs,       "T",    fabs(a),                    a < 0 ? -WRAP(a) : WRAP(a)) \
  FOR_EACH(X, cmax,      "TV",   a > b || isnan(a) ? a : b,  a > b ? a : b) \
  FOR_EACH(X, cmin,      "TV",   a < b || isnan(a) ? a : b,  a < b ? a : b) \
  FOR_EACH(X, div,       "TV",   a / b,                      QUOTIENT(a, b)) \
  FOR_EACH(X, addcdiv,   "TsTT", a + s * b / c,              a + QUOTIENT((__typeof__(a))(WRAP(s) * b), c)) \
  FOR_EACH(X, fmod,      "TV",   fmod(a, b),                 MODULUS(a, b)) \
  FOR_EACH(X, remainder, "TV",   FLOORED(fmod(a, b), b),     FLOORED(MODULUS(a, b), b)) \
  FOR_EACH(X, pow,       "VV",   POWER(a, b),                integer_power(a, b)) \
  FOR_FLOATS(X, lerp,    "TTN",  LERP(a, b, c)) \
  FOR_FLOATS(X, cinv,    "T",    1 / a) \
  FOR_FLOATS(X, sqrt,    "T",    sqrt(a)) \
  FOR_FLOATS(X, rsqrt,   "T",    RECIPROCAL_ROOT(a)) \
  FOR_FLOATS(X, exp,     "T",    exp(a)) \
  FOR_FLOATS(X, expm1,   "T",    expm1(a)) \
  FOR_FLOATS(X, log,     "T",    log(a)) \
  FOR_FLOATS(X, log1p,   "T",    log1p(a)) \
  FOR_FLOATS(X, sigmoid, "T",    SIGMOID(a)) \
  FOR_FLOATS(X, erf,     "T",    erf(a)) \
  FOR_FLOATS(X, sin,     "T",    sin(a)) \
  FOR_FLOATS(X, cos,     "T",    cos(a)) \
  FOR_FLOATS(X, tan,     "T",    tan(a)) \
  FOR_FLOATS(X, asin,    "T",    asin(a)) \
  FOR_FLOATS(X, acos,    "T",    acos(a)) \
  FOR_FLOATS(X, atan,    "T",    atan(a)) \
  FOR_FLOATS(X, atan2,   "TV",   atan2(a, b)) \
  FOR_FLOATS(X, sinh,    "T",    sinh(a)) \
  FOR_FLOATS(X, cosh,    "T",    cosh(a)) \
  FOR_FLOATS(X, tanh,    "T",    tanh(a)) \
  FOR_FLOATS(X, floor,   "T",    floor(a)) \
  FOR_FLOATS(X, ceil,    "T",    ceil(a)) \
  FOR_FLOATS(X, round,   "T",    round(a)) \
  FOR_FLOATS(X, trunc,   "T",    trunc(a)) \
  FOR_FLOATS(X, frac,    "T",    a - trunc(a)) \
  FOR_FLOATS(X, sigmoidGradient, "TT", a * b * (1 - b)) \
  FOR_FLOATS(X, tanhGradient,    "TT", a * ((1 - b) * (1 + b))) \
  FOR_FLOATS(X, gelu,      "T",  a * NORMAL_CDF(a)) \
  FOR_FLOATS(X, geluTanh,  "T",  a * SIGMOID(GELU_LOGIT(a))) \
  FOR_FLOATS(X, silu,      "T",  a * SIGMOID(a)) \
  FOR_FLOATS(X, softplus,  "T",  (a > 0 ? a : 0) + log1p(exp(-fabs(a)))) \
  FOR_FLOATS(X, leakyRelu, "TN", a > 0 ? a : a * b) \
  FOR_FLOATS(X, reluGradient,      "TT",  b > 0 ? a : 0) \
  FOR_FLOATS(X, geluGradient,      "TT",  a * (NORMAL_CDF(b) + b * NORMAL_DENSITY(b))) \
  FOR_FLOATS(X, geluTanhGradient,  "TT",  a * GATED_SLOPE(b, SIGMOID(GELU_LOGIT(b)), GELU_LOGIT_SLOPE(b))) \
  FOR_FLOATS(X, siluGradient,      "TT",  a * GATED_SLOPE(b, SIGMOID(b), 1)) \
  FOR_FLOATS(X, softplusGradient,  "TT",  a * SIGMOID(b)) \
  FOR_FLOATS(X, leakyReluGradient, "TTN", b > 0 ? a : a * c) \
  FOR_INTEGERS(X, cbitand, "TV", a & b) \
  FOR_INTEGERS(X, cbitor,  "TV", a | b) \
  FOR_INTEGERS(X, cbitxor, "TV", a ^ b) \
  FOR_EACH(X, lshift,    "TV",   SCALED(a, b),               shift_left(a, b)) \
  FOR_EACH(X, rshift,    "TV",   SCALED(a, -b),              shift_right(a, b)) \
  COMPARISON(X, lt,      a < b) \
  COMPARISON(X, le,      a <= b) \
  COMPARISON(X, gt,      a > b) \
  COMPARISON(X, ge,      a >= b) \
  COMPARISON(X, eq,      a == b) \
  COMPARISON(X, ne,      a != b) \
  PREDICATE(X, isnan,    a != a,                             0) \
  PREDICATE(X, isinf,    isinf(a) != 0,                      0) \
  PREDICATE(X, isfinite, a - a == 0,                         1)

// Each line becomes X(name, signature, domain, expression for floats, expression for integers).
#define FOR_ALL(X, name, signature, both)           X(name, signature, MAP_ALL, both, both)
#define FOR_EACH(X, name, signature, real, integer) X(name, signature, MAP_ALL, real, integer)
#define FOR_FLOATS(X, name, signature, real)        X(name, signature, MAP_FLOATS, real, 0)
#define FOR_INTEGERS(X, name, signature, integer)   X(name, signature, MAP_INTEGERS, 0, integer)
#define COMPARISON(X, name, both)                   X(name, "TV", MAP_COMPARISON, both, both)
#define PREDICATE(X, name, real, integer)           X(name, "T", MAP_COMPARISON, real, integer)
// clang-format on

// Integers wrap. Device code has no -fwrapv, so whatever may overflow is unsigned.
#define WRAP(a) ((uint64_t)(a))
#define SIGN(a) (((a) > 0) - ((a) < 0))
#define CLAMPED(a, low, high) \
  ((low) != (low) || (a) < (low) ? (low) : (high) != (high) || (a) > (high) ? (high) : (a))
// From the nearer end, so that both ends are exact; or in a form that needs no finite difference.
#define LERP(a, b, w)                                                      \
  (isinf((b) - (a)) || isinf(a) ? (w) == 0   ? (a)                         \
                                  : (w) == 1 ? (b)                         \
                                             : (1 - (w)) * (a) + (w) * (b) \
   : (w) < 0.5F ? (a) + (w) * ((b) - (a))                                  \
                                : (b) - (1 - (w)) * ((b) - (a)))
// A constant in the precision of `a`.
#define LIKE(a, constant) ((__typeof__(a))(constant))
// Where the result is rounded anyway, a GPU's float32 approximations serve: they are within 1 and 2
// units in the last place, and take a quarter of the instructions.
#ifdef __CUDA_ARCH__
static inline __device__ float quick_reciprocal(float a) {
  asm("rcp.approx.f32 %0, %0;" : "+f"(a));
  return a;
}
#define RECIPROCAL(a) (sizeof(a) == sizeof(float) ? quick_reciprocal(a) : 1 / (a))
#define RECIPROCAL_ROOT(a) (sizeof(a) == sizeof(float) ? rsqrtf(a) : 1 / sqrt(a))
#else
#define RECIPROCAL(a) (1 / (a))
#define RECIPROCAL_ROOT(a) (1 / sqrt(a))
#endif
#define SIGMOID(a) RECIPROCAL(1 + exp(-(a)))
#define NORMAL_CDF(a) ((1 + erf(LIKE(a, 0.70710678118654752) * (a))) / 2)
#define NORMAL_DENSITY(a) (LIKE(a, 0.39894228040143268) * exp(-(a) * (a) / 2))
// (1 + tanh(u)) / 2 is the sigmoid of 2u, which this is.
#define GELU_LOGIT(a) (LIKE(a, 1.5957691216057308) * (a) * (1 + LIKE(a, 0.044715) * (a) * (a)))
#define GELU_LOGIT_SLOPE(a) (LIKE(a, 1.5957691216057308) * (1 + LIKE(a, 0.134145) * (a) * (a)))
// Of a·gate, where the gate is the sigmoid of a logit.
#define GATED_SLOPE(a, gate, logit_slope) ((gate) * (1 + (a) * (1 - (gate)) * (logit_slope)))
// Integer division traps on a CPU for a divisor of 0, and for the lowest value over -1.
#define QUOTIENT(a, b) ((b) == 0 ? 0 : (b) == -1 ? -WRAP(a) : WRAP((a) / (b)))
#define MODULUS(a, b) ((a) % ((b) == 0 || (b) == -1 ? 1 : (b)))
// Gives a modulus the divisor's sign.
#define FLOORED(m, b) (((int)((m) != 0) & (((m) < 0) != ((b) < 0))) ? (m) + (b) : (m))
// The commonest powers take a few instructions, and `pow` a hundred.
#define ROOT(a) (isinf(a) ? fabs(a) : sqrt((a) + 0))
#define IS_COMMON_EXPONENT(b) ((int)(fabs(b) == 2) | (fabs(b) == 0.5F) | ((b) == 3) | ((b) == -1))
#define POWER(a, b)                              \
  (!IS_COMMON_EXPONENT(b) ? UNCOMMON_POWER(a, b) \
   : (b) == 2             ? (a) * (a)            \
   : (b) == 0.5F          ? ROOT(a)              \
   : (b) == 3             ? (a) * (a) * (a)      \
   : (b) == -1            ? 1 / (a)              \
   : (b) == -0.5F         ? 1 / ROOT(a)          \
                          : 1 / (a) / (a))
#define UNCOMMON_POWER(a, b) ((a) == 2 ? exp2(b) : pow(a, b))
// a·2^b, where 2^b alone may be out of range.
#define SCALED(a, b)                                        \
  (fabs(b) < 4000 ? ldexp((a)*exp2((b)-trunc(b)), (int)(b)) \
   : isnan(b)     ? (b)                                     \
                  : ldexp(a, (b) > 0 ? 4000 : -4000))

SHARED_FUNCTION int64_t integer_power(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  uint64_t power = 1, square = (uint64_t)base;
  for (uint64_t bits = (uint64_t)exponent; bits; bits >>= 1, square *= square)
    if (bits & 1) power *= square;
  return (int64_t)power;
}

SHARED_FUNCTION int64_t shift_left(int64_t value, int64_t places) {
  if (places < 0) return value >> (places < -63 ? 63 : -places);
  return places > 63 ? 0 : (int64_t)((uint64_t)value << places);
}

SHARED_FUNCTION int64_t shift_right(int64_t value, int64_t places) {
  return shift_left(value, places < -63 ? 64 : -places);
}

// A comparison takes every dtype and gives uint8.
typedef enum { MAP_ALL, MAP_FLOATS, MAP_INTEGERS, MAP_COMPARISON } MapDomain;

#define MAP_CONSTANT(name, signature, domain, real, integer) MAP_##name,
typedef enum { MAP_OPS(MAP_CONSTANT) MAP_OP_COUNT } MapOp;
#undef MAP_CONSTANT

enum { MAP_INPUTS = MAX_OPERANDS - 1 };

// Input i is operand i + 1 of the walk, or `constant[i]` where that is absent. An input overlaps
// the result only by being the very same elements.
typedef struct {
  MapOp op;
  Dtype dtype, result_dtype;
  Scalar constant[MAP_INPUTS], scale;
  Walk walk;
  bool is_bytes[MAP_INPUTS]; // the input is uint8, whatever `dtype` is; never the third
} MapPlan;

static inline Dtype map_input_dtype(const MapPlan *plan, int input) {
  return plan->is_bytes[input] ? DTYPE_UINT8 : plan->dtype;
}

// Whether the operation on these integers has no result, which is a FAULT_DIVISION.
SHARED_FUNCTION bool divides_by_zero(MapOp op, int64_t a, int64_t b, int64_t c) {
  switch (op) {
  case MAP_div:
  case MAP_fmod:
  case MAP_remainder: return b == 0;
  case MAP_addcdiv: return c == 0;
  case MAP_pow: return a == 0 && b < 0;
  default: return false;
  }
}

static inline bool map_may_fault(const void *untyped) {
  const MapPlan *plan = (const MapPlan *)untyped;
  // Bounds in tensors may be a FAULT_BOUNDS. The core has checked numbers.
  if (plan->op == MAP_clamp) return plan->walk.data[2] || plan->walk.data[3];
  if (dtype_is_float(plan->dtype)) return false;
  // The worst that a tensor can hold is 0, or as an exponent -1.
  int64_t worst[MAP_INPUTS] = {0, plan->op == MAP_pow ? -1 : 0, 0};
  for (int i = 0; i < MAP_INPUTS; i++)
    if (!plan->walk.data[i + 1]) worst[i] = plan->constant[i].integer;
  return divides_by_zero(plan->op, worst[0], worst[1], worst[2]);
}
