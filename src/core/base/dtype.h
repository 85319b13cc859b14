// Element types. Shared with the kernels.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "core/base/status.h"

// X(name, CONSTANT, the C type that stores it, the C type that computes with it)
#define FLOAT_DTYPES(X)                \
  X(float32, FLOAT32, float, float)    \
  X(float64, FLOAT64, double, double)  \
  X(float16, FLOAT16, uint16_t, float) \
  X(bfloat16, BFLOAT16, uint16_t, float)
#define INTEGER_DTYPES(X)           \
  X(int64, INT64, int64_t, int64_t) \
  X(int32, INT32, int32_t, int32_t) \
  X(uint8, UINT8, uint8_t, int32_t)
#define DTYPES(X) FLOAT_DTYPES(X) INTEGER_DTYPES(X)

#define DTYPE_CONSTANT(name, CONSTANT, Stored, Value) DTYPE_##CONSTANT,
typedef enum { DTYPES(DTYPE_CONSTANT) } Dtype;
#undef DTYPE_CONSTANT
enum { DTYPE_COUNT = DTYPE_UINT8 + 1 };

static inline bool dtype_is_float(Dtype dtype) { return dtype < DTYPE_INT64; }

static inline size_t dtype_size(Dtype dtype) {
#define DTYPE_SIZE(name, CONSTANT, Stored, Value) sizeof(Stored),
  static const size_t sizes[] = {DTYPES(DTYPE_SIZE)};
#undef DTYPE_SIZE
  return sizes[dtype];
}

// An int64 as a double, rounded to odd, so that rounding again gives what one rounding would have.
#define ROUNDED_TO_ODD(integer)                                           \
  ((double)(((uint64_t)(integer) + (1ULL << 53)) >> 54 && (integer)&0x7ff \
                ? ((integer) & ~0x7ffLL) | 0x800                          \
                : (integer)))

// A number in both forms, since neither holds all of the other's values. Floating dtypes read
// `real`, integer dtypes `integer`.
typedef struct {
  double real;
  int64_t integer;
} Scalar;

const char *dtype_name(Dtype dtype);
bool dtype_from_name(const char *name, Dtype *dtype);

Scalar scalar_from_real(double real);
Scalar scalar_from_integer(int64_t integer);
// Refuses a number that an integer dtype would silently change.
Status scalar_check(Scalar scalar, Dtype dtype);
Scalar scalar_load(Dtype dtype, const void *element);
void scalar_store(Dtype dtype, void *element, Scalar scalar);
// The nearest value that the dtype holds.
Scalar scalar_round(Scalar scalar, Dtype dtype);

// The dtype that arithmetic on `dtype` is done in.
Dtype compute_dtype(Dtype dtype);
