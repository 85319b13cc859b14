// Converting elements and single numbers between dtypes, on the host.
#include "core/base/dtype.h"
#include "core/base/element.h"
#include "core/base/text.h"

// Rounds to odd, so that rounding again to 16 bits gives what one rounding would have.
static float narrow_for_16_bits(double real) {
  float nearest = (float)real;
  if (nearest == real || isnan(real)) return nearest;
  return float_from_bits((float_to_bits(nearest) - (fabsf(nearest) > fabs(real))) | 1);
}

static int64_t saturate(double real, int64_t lowest, int64_t highest) {
  if (real >= (double)highest) return highest;
  if (real <= (double)lowest) return lowest;
  return isnan(real) ? 0 : (int64_t)real;
}

// Every conversion passes through the widest type of the source's kind, a chunk at a time.
enum { CHUNK = 256 };
typedef union {
  double real[CHUNK];
  int64_t integer[CHUNK];
} Wide;

static void widen(Wide *wide, Dtype dtype, const void *from, int64_t stride, int count) {
#define WIDEN(field, name, CONSTANT, Stored)                            \
  case DTYPE_##CONSTANT:                                                \
    for (int i = 0; i < count; i++)                                     \
      wide->field[i] = load_##name(((const Stored *)from)[i * stride]); \
    break;
#define WIDEN_REAL(name, CONSTANT, Stored, Value) WIDEN(real, name, CONSTANT, Stored)
#define WIDEN_INTEGER(name, CONSTANT, Stored, Value) WIDEN(integer, name, CONSTANT, Stored)
  switch (dtype) {
    FLOAT_DTYPES(WIDEN_REAL)
    INTEGER_DTYPES(WIDEN_INTEGER)
  }
}

#define NARROW(CONSTANT, Stored, value)                                           \
  case DTYPE_##CONSTANT:                                                          \
    for (int i = 0; i < count; i++) ((Stored *)to)[i * stride] = (Stored)(value); \
    break;

static void narrow_reals(Dtype dtype, void *to, int64_t stride, const double *from, int count) {
  switch (dtype) {
    NARROW(FLOAT32, float, from[i])
    NARROW(FLOAT64, double, from[i])
    NARROW(FLOAT16, uint16_t, store_float16(narrow_for_16_bits(from[i])))
    NARROW(BFLOAT16, uint16_t, store_bfloat16(narrow_for_16_bits(from[i])))
    NARROW(INT64, int64_t, saturate(from[i], INT64_MIN, INT64_MAX))
    NARROW(INT32, int32_t, saturate(from[i], INT32_MIN, INT32_MAX))
    NARROW(UINT8, uint8_t, saturate(from[i], 0, UINT8_MAX))
  }
}

static void narrow_integers(Dtype dtype, void *to, int64_t stride, const int64_t *from, int count) {
  switch (dtype) {
    NARROW(FLOAT32, float, from[i])
    NARROW(FLOAT64, double, from[i])
    NARROW(FLOAT16, uint16_t, store_float16(narrow_for_16_bits((double)from[i])))
    NARROW(BFLOAT16, uint16_t, store_bfloat16(narrow_for_16_bits(ROUNDED_TO_ODD(from[i]))))
    NARROW(INT64, int64_t, from[i])
    NARROW(INT32, int32_t, from[i])
    NARROW(UINT8, uint8_t, from[i])
  }
}

// Moves bits, so that NaN payloads survive.
static void move_elements(size_t size, void *to, int64_t to_stride, const void *from,
                          int64_t from_stride, int64_t count) {
#define MOVE(SIZE)                                                                               \
  case SIZE:                                                                                     \
    for (int64_t i = 0; i < count; i++)                                                          \
      memcpy((char *)to + i * to_stride * (SIZE), (const char *)from + i * from_stride * (SIZE), \
             SIZE);                                                                              \
    break;
  if (to_stride == 1 && from_stride == 1) {
    memmove(to, from, count * size);
    return;
  }
  switch (size) { MOVE(1) MOVE(2) MOVE(4) MOVE(8) }
}

void convert_elements(Dtype to_dtype, void *to, int64_t to_stride, Dtype from_dtype,
                      const void *from, int64_t from_stride, int64_t count) {
  if (to_dtype == from_dtype) {
    move_elements(dtype_size(to_dtype), to, to_stride, from, from_stride, count);
    return;
  }
  for (int64_t done = 0; done < count; done += CHUNK) {
    Wide wide;
    int length = count - done < CHUNK ? (int)(count - done) : CHUNK;
    void *target = (char *)to + done * to_stride * dtype_size(to_dtype);
    widen(&wide, from_dtype, (const char *)from + done * from_stride * dtype_size(from_dtype),
          from_stride, length);
    if (dtype_is_float(from_dtype))
      narrow_reals(to_dtype, target, to_stride, wide.real, length);
    else
      narrow_integers(to_dtype, target, to_stride, wide.integer, length);
  }
}

Scalar scalar_from_real(double real) {
  return (Scalar){real, saturate(real, INT64_MIN, INT64_MAX)};
}

Scalar scalar_from_integer(int64_t integer) { return (Scalar){(double)integer, integer}; }

Scalar scalar_load(Dtype dtype, const void *element) {
  Wide wide;
  widen(&wide, dtype, element, 1, 1);
  return dtype_is_float(dtype) ? scalar_from_real(wide.real[0])
                               : scalar_from_integer(wide.integer[0]);
}

void scalar_store(Dtype dtype, void *element, Scalar scalar) {
  // Here `real` may have been rounded once already.
  bool is_large_integer = fabs(scalar.real) >= 0x1p53 && fabs(scalar.real) < 0x1p63;
  if (dtype_is_float(dtype) && !is_large_integer)
    narrow_reals(dtype, element, 1, &scalar.real, 1);
  else
    narrow_integers(dtype, element, 1, &scalar.integer, 1);
}

Scalar scalar_round(Scalar scalar, Dtype dtype) {
  union {
#define MEMBER(name, CONSTANT, Stored, Value) Stored name;
    DTYPES(MEMBER)
  } element;
  scalar_store(dtype, &element, scalar);
  return scalar_load(dtype, &element);
}

Status scalar_check(Scalar scalar, Dtype dtype) {
  if (dtype_is_float(dtype) || scalar_round(scalar, dtype).real == scalar.real) return STATUS_OK;
  return INVALID("%s is %s, so %s cannot hold it", number_text(scalar.real).text,
                 scalar.real == trunc(scalar.real) ? "out of range" : "not a whole number",
                 dtype_name(dtype));
}
