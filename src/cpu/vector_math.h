// Functions of math.h over arrays, through glibc's libmvec where that has them. Every element goes
// through the same routine, wherever it lies, so its bits depend on its value alone.
#pragma once

#include "core/base/dtype.h"

// X(name, the number of its arguments)
// clang-format off
#define MATH_FUNCTIONS(X) \
  X(exp, 1) X(exp2, 1) X(exp10, 1) X(expm1, 1) X(log, 1) X(log1p, 1) X(erf, 1) X(pow, 2) \
  X(sin, 1) X(cos, 1) X(tan, 1) X(asin, 1) X(acos, 1) X(atan, 1) X(atan2, 2) \
  X(sinh, 1) X(cosh, 1) X(tanh, 1)
// clang-format on

#define MATH_CONSTANT(name, arity) MATH_##name,
typedef enum { MATH_FUNCTIONS(MATH_CONSTANT) MATH_FUNCTION_COUNT } MathFunction;
#undef MATH_CONSTANT

// to[i] = function(x[i]), or function(x[i], y[i]) for one of two arguments, in float32 or float64.
// `to` may be x or y.
void vector_math_into(void *to, MathFunction function, Dtype dtype, const void *x, const void *y,
                      int64_t count);

void vector_math(MathFunction function, Dtype dtype, void *x, const void *y, int count); // in place
