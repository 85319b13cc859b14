// libmvec has exp, log, pow, sin and cos from glibc 2.22 and the rest from 2.35, and came to
// aarch64 in 2.38. So each routine is looked up at run time, and libm's stands in for a missing
// one.
#include "cpu/vector_math.h"

#include <dlfcn.h>
#include <math.h>
#include <pthread.h>
#include <string.h>

#include "core/base/text.h"
#include "cpu/convert.h"
#include "cpu/powers.h"
#include "cpu/vectors.h"

typedef void (*Routine)(void);
// Applies a routine to whole vectors. `y` is NULL for one of one argument.
typedef void Caller(Routine routine, char *to, const char *x, const char *y, size_t bytes);

// The routines are too long for the processor to reach the next cache miss by itself.
#define DEFINE_CALLER(name, attributes, Type)                                          \
  attributes static void name(Routine routine, char *to, const char *x, const char *y, \
                              size_t bytes) {                                          \
    typedef Type Argument __attribute__((aligned(1), may_alias));                      \
    for (size_t at = 0; at < bytes; at += sizeof(Type)) {                              \
      const Argument *first = (const Argument *)(x + at);                              \
      prefetch(first, PREFETCH_BYTES), prefetch(to + at, PREFETCH_BYTES);              \
      *(Argument *)(to + at) =                                                         \
          y ? ((Type(*)(Type, Type))routine)(*first, *(const Argument *)(y + at))      \
            : ((Type(*)(Type))routine)(*first);                                        \
    }                                                                                  \
  }
DEFINE_CALLER(call_float, , float)
DEFINE_CALLER(call_double, , double)

// Vectors of floats and of doubles are passed in the same registers.
typedef float Vector16 __attribute__((vector_size(16)));
DEFINE_CALLER(call_16, , Vector16)
#ifdef __x86_64__
typedef float Vector32 __attribute__((vector_size(32)));
typedef float Vector64 __attribute__((vector_size(64)));
DEFINE_CALLER(call_32, WITH_AVX2, Vector32)
DEFINE_CALLER(call_64, WITH_AVX512, Vector64)
#endif

// By VectorLevel. The letter is that of the vector function ABI's names.
static const struct {
  char letter;
  size_t bytes;
  Caller *caller;
} levels[] = {
#ifdef __x86_64__
    {'b', 16, call_16}, {'d', 32, call_32}, {'e', 64, call_64}
#else
    {'n', 16, call_16}
#endif
};

#define DEFINITION(name, arity) {#name, arity, {(Routine)name##f, (Routine)(name)}},
static const struct {
  const char *name;
  int arity;
  Routine scalar[2]; // by dtype
} definitions[] = {MATH_FUNCTIONS(DEFINITION)};

static Routine vector_routines[MATH_FUNCTION_COUNT][2];

static void find_routines(void) {
  void *library = dlopen("libmvec.so.1", RTLD_LAZY | RTLD_LOCAL);
  for (int i = 0; i < MATH_FUNCTION_COUNT && library; i++) {
    for (Dtype dtype = DTYPE_FLOAT32; dtype <= DTYPE_FLOAT64; dtype++) {
      Text name = format_text("_ZGV%cN%zu%s_%s%s", levels[vector_level].letter,
                              levels[vector_level].bytes / dtype_size(dtype),
                              definitions[i].arity == 2 ? "vv" : "v", definitions[i].name,
                              dtype == DTYPE_FLOAT32 ? "f" : "");
      void *address = dlsym(library, name.text);
      memcpy(&vector_routines[i][dtype], &address, sizeof address);
    }
  }
}

static void call(void *to, MathFunction function, Dtype dtype, const void *x, const void *y,
                 int64_t count) {
  Routine routine = vector_routines[function][dtype];
  size_t bytes = count * dtype_size(dtype);
  if (definitions[function].arity == 1) y = NULL;
  if (!routine) {
    (dtype == DTYPE_FLOAT32 ? call_float : call_double)(definitions[function].scalar[dtype], to, x,
                                                        y, bytes);
    return;
  }
  size_t width = levels[vector_level].bytes, rest = bytes & (width - 1), whole = bytes - rest;
  levels[vector_level].caller(routine, to, x, y, whole);
  if (rest == 0) return;
  char last[2][64];
  memset(last, 0x3f, sizeof last); // between 0 and 1 in both dtypes, where every routine is fast
  memcpy(last[0], (const char *)x + whole, rest);
  if (y) memcpy(last[1], (const char *)y + whole, rest);
  levels[vector_level].caller(routine, last[0], last[0], y ? last[1] : NULL, width);
  memcpy((char *)to + whole, last[0], rest);
}

VECTORIZED(raise_floats, (float *to, const float *x, const float *y, int64_t count),
           (to, x, y, count)) {
  enum { PIECE = 256 };
  for (; count > 0; count -= PIECE, to += PIECE, x += PIECE, y += PIECE) {
    const int64_t length = least(count, PIECE);
    _Alignas(64) double exponents[PIECE];
    _Alignas(64) float others[PIECE];
    int ordinary = 0;
    for (int64_t i = 0; i < length; i++) ordinary += is_ordinary_power(x[i], y[i]);
    prefetch_all(x, PREFETCH_BYTES, PIECE * sizeof *x);
    // Two short loops keep the processor busier than one long one.
    SIMD for (int64_t i = 0; i < length; i++) exponents[i] = exponent_of_power(x[i], y[i]);
    prefetch_all(y, PREFETCH_BYTES, PIECE * sizeof *y);
    if (ordinary == length) {
      SIMD for (int64_t i = 0; i < length; i++) to[i] = exp2_for_power(exponents[i]);
      continue;
    }
    call(others, MATH_pow, DTYPE_FLOAT32, x, y, length);
    SIMD for (int64_t i = 0; i < length; i++) to[i] =
        is_ordinary_power(x[i], y[i]) ? exp2_for_power(exponents[i]) : others[i];
  }
}

void vector_math_into(void *to, MathFunction function, Dtype dtype, const void *x, const void *y,
                      int64_t count) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, find_routines);
  if (function == MATH_pow && dtype == DTYPE_FLOAT32)
    raise_floats(to, x, y, count);
  else
    call(to, function, dtype, x, y, count);
}

void vector_math(MathFunction function, Dtype dtype, void *x, const void *y, int count) {
  vector_math_into(x, function, dtype, x, y, count);
}
