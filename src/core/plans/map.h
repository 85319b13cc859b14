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
  FOR_ALL(X, add,        "TsV",  a + s * b) \
  FOR_ALL(X, csub,       "TsV",  a - s * b) \
  FOR_ALL(X, mul,        "TV",   a * b) \
  FOR_ALL(X, addcmul,    "TsTT", a + s * b * c) \
  FOR_ALL(X, neg,        "T",    -a) \
  FOR_ALL(X, sign,       "T",    (a > 0) - (a < 0)) \
  FOR_ALL(X, relu,       "T",    a < 0 ? 0 : a) \
  FOR_ALL(X, clamp,      "TNN",  a < b ? b : a > c ? c : a) \
  FOR_ALL(X, maskedFill, "TMN",  b != 0 ? c : a) \
  FOR_ALL(X, where,      "MVV",  a != 0 ? b : c) \
  FOR_EACH(X, abs,       "T",    fabs(a),                    a < 0 ? -a : a) \
  FOR_EACH(X, cmax,      "TV",   a > b || isnan(a) ? a : b,  a > b ? a : b) \
  FOR_EACH(X, cmin,      "TV",   a < b || isnan(a) ? a : b,  a < b ? a : b) \
  FOR_EACH(X, div,       "TV",   a / b,                      QUOTIENT(a, b)) \
  FOR_EACH(X, addcdiv,   "TsTT", a + s * b / c,              a + QUOTIENT(s * b, c)) \
  FOR_EACH(X, fmod,      "TV",   fmod(a, b),                 MODULUS(a, b)) \
  FOR_EACH(X, remainder, "TV",   FLOORED(fmod(a, b), b),     FLOORED(MODULUS(a, b), b)) \
  FOR_EACH(X, pow,       "VV",   b == 2 ? a * a : pow(a, b), integer_power(a, b)) \
  FOR_FLOATS(X, lerp,    "TTN",  a + c * (b - a)) \
  FOR_FLOATS(X, cinv,    "T",    1 / a) \
  FOR_FLOATS(X, sqrt,    "T",    sqrt(a)) \
  FOR_FLOATS(X, rsqrt,   "T",    1 / sqrt(a)) \
  FOR_FLOATS(X, exp,     "T",    exp(a)) \
  FOR_FLOATS(X, expm1,   "T",    expm1(a)) \
  FOR_FLOATS(X, log,     "T",    log(a)) \
  FOR_FLOATS(X, log1p,   "T",    log1p(a)) \
  FOR_FLOATS(X, sigmoid, "T",    1 / (1 + exp(-a))) \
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
  FOR_FLOATS(X, tanhGradient,    "TT", a * (1 - b * b)) \
  FOR_INTEGERS(X, cbitand, "TV", a & b) \
  FOR_INTEGERS(X, cbitor,  "TV", a | b) \
  FOR_INTEGERS(X, cbitxor, "TV", a ^ b) \
  FOR_EACH(X, lshift,    "TV",   SCALED(a, b),               shift_left(a, b)) \
  FOR_EACH(X, rshift,    "TV",   SCALED(a, -b),              shift_left(a, -b)) \
  COMPARISON(X, lt,      a < b) \
  COMPARISON(X, le,      a <= b) \
  COMPARISON(X, gt,      a > b) \
  COMPARISON(X, ge,      a >= b) \
  COMPARISON(X, eq,      a == b) \
  COMPARISON(X, ne,      a != b)

// Each line becomes X(name, signature, domain, expression for floats, expression for integers).
#define FOR_ALL(X, name, signature, both)           X(name, signature, MAP_ALL, both, both)
#define FOR_EACH(X, name, signature, real, integer) X(name, signature, MAP_ALL, real, integer)
#define FOR_FLOATS(X, name, signature, real)        X(name, signature, MAP_FLOATS, real, 0)
#define FOR_INTEGERS(X, name, signature, integer)   X(name, signature, MAP_INTEGERS, 0, integer)
#define COMPARISON(X, name, both)                   X(name, "TV", MAP_COMPARISON, both, both)
// clang-format on

// Integer division traps on a CPU for a divisor of 0, and for the lowest value over -1.
#define QUOTIENT(a, b) ((b) == 0 ? 0 : (b) == -1 ? -(a) : (a) / (b))
#define MODULUS(a, b) ((b) == 0 || (b) == -1 ? 0 : (a) % (b))
// Gives a modulus the divisor's sign.
#define FLOORED(m, b) ((m) != 0 && ((m) < 0) != ((b) < 0) ? (m) + (b) : (m))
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
} MapPlan;
