// Lets a formula that is written for one element call vector_math on many.
//
// After this file, `exp(x)` and the other MATH_FUNCTIONS work only inside EVALUATE. That runs the
// formula once for each such call in it, to gather the call's arguments, and then once more with
// all their results. The compiler drops what a run does not need. Include this file last.
#pragma once

#include <tgmath.h>

#include "cpu/vector_math.h"
#include "cpu/vectors.h"

enum { STAGE_LENGTH = 512, MOST_STAGES = 3 };

// The caller declares `Value`, and `STAGES(Value) stages`.
#define STAGES(Value)                                                 \
  struct {                                                            \
    _Alignas(64) Value x[MOST_STAGES][STAGE_LENGTH], y[STAGE_LENGTH]; \
  }

// For each i below `count`: declares `inputs`, and assigns the formula to `target`.
#define EVALUATE(count, inputs, target, formula)                           \
  {                                                                        \
    enum { FORMULA_END = __COUNTER__ };                                    \
    const int64_t step = CALLS(formula) > 0 ? STAGE_LENGTH : (count);      \
    for (int64_t start = 0; start < (count); start += step) {              \
      const int64_t end = start + step < (count) ? start + step : (count); \
      if (CALLS(formula) >= 3) RUN_STAGE(3, inputs, formula)               \
      if (CALLS(formula) >= 2) RUN_STAGE(2, inputs, formula)               \
      if (CALLS(formula) >= 1) RUN_STAGE(1, inputs, formula)               \
      SIMD for (int64_t i = start; i < end; i++) {                         \
        DECLARE_STAGE(0, inputs);                                          \
        (target) = (formula);                                              \
      }                                                                    \
    }                                                                      \
  }

// The number of calls in the formula's text, up to MOST_STAGES. The compiler works it out.
#define CALLS(formula)                                                       \
  (IS_CALL(NEXT(PADDED(#formula))) + IS_CALL(NEXT(NEXT(PADDED(#formula)))) + \
   IS_CALL(NEXT(NEXT(NEXT(PADDED(#formula))))))
#define PADDED(text) " " text "MATH_MATH_MATH_MATH_"
#define NEXT(text) __builtin_strstr(&(text)[1], "MATH_")
#define IS_CALL(rest) (__builtin_strlen(rest) > sizeof(PADDED("")) - 2)

#define DECLARE_STAGE(number, inputs)                     \
  enum { STAGE = (number) };                              \
  inputs;                                                 \
  __attribute__((unused)) Value stage_x = 1, stage_y = 1; \
  __attribute__((unused)) int called = 0

#define RUN_STAGE(number, inputs, formula)                                                      \
  {                                                                                             \
    int function = 0;                                                                           \
    _Pragma("omp simd reduction(|:function)") for (int64_t i = start; i < end; i++) {           \
      DECLARE_STAGE(number, inputs);                                                            \
      (void)(formula);                                                                          \
      stages.x[(number)-1][i - start] = stage_x;                                                \
      if (__builtin_strstr(#formula, "stage_y =")) stages.y[i - start] = stage_y;               \
      function |= called;                                                                       \
    }                                                                                           \
    if (function)                                                                               \
      vector_math(function - 1, sizeof(Value) == sizeof(float) ? DTYPE_FLOAT32 : DTYPE_FLOAT64, \
                  stages.x[(number)-1], stages.y, (int)(end - start));                          \
  }

// Calls are numbered back from the formula's end, so an argument's run before its function's.
#define STAGED(name, first, and_second, counter)                               \
  ({                                                                           \
    enum { CALL = FORMULA_END - (counter) };                                   \
    _Static_assert((int)CALL <= MOST_STAGES, "the formula needs more stages"); \
    const Value argument = (first);                                            \
    if ((int)CALL == STAGE) stage_x = argument, called = MATH_##name + 1;      \
    and_second;                                                                \
    (int)CALL > STAGE ? stages.x[CALL - 1][i - start] : (Value)0;              \
  })
#define AND_SECOND(y)      \
  const Value other = (y); \
  if ((int)CALL == STAGE) stage_y = other
#pragma GCC diagnostic ignored "-Wshadow" // by a call inside another

#undef exp
#define exp(x) STAGED(exp, x, , __COUNTER__)
#undef exp2
#define exp2(x) STAGED(exp2, x, , __COUNTER__)
#undef expm1
#define expm1(x) STAGED(expm1, x, , __COUNTER__)
#undef log
#define log(x) STAGED(log, x, , __COUNTER__)
#undef log1p
#define log1p(x) STAGED(log1p, x, , __COUNTER__)
#undef erf
#define erf(x) STAGED(erf, x, , __COUNTER__)
#undef sin
#define sin(x) STAGED(sin, x, , __COUNTER__)
#undef cos
#define cos(x) STAGED(cos, x, , __COUNTER__)
#undef tan
#define tan(x) STAGED(tan, x, , __COUNTER__)
#undef asin
#define asin(x) STAGED(asin, x, , __COUNTER__)
#undef acos
#define acos(x) STAGED(acos, x, , __COUNTER__)
#undef atan
#define atan(x) STAGED(atan, x, , __COUNTER__)
#undef sinh
#define sinh(x) STAGED(sinh, x, , __COUNTER__)
#undef cosh
#define cosh(x) STAGED(cosh, x, , __COUNTER__)
#undef tanh
#define tanh(x) STAGED(tanh, x, , __COUNTER__)
#undef pow
#define pow(x, y) STAGED(pow, x, AND_SECOND(y), __COUNTER__)
#undef atan2
#define atan2(x, y) STAGED(atan2, x, AND_SECOND(y), __COUNTER__)
