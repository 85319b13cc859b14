// Converting single numbers between dtypes, on the host.
#include "core/base/dtype.h"
#include "core/base/element.h"
#include "core/base/text.h"

Scalar scalar_from_real(double real) { return (Scalar){real, AS_INT64(real)}; }

Scalar scalar_from_integer(int64_t integer) { return (Scalar){(double)integer, integer}; }

Scalar scalar_load(Dtype dtype, const void *element) {
#define LOAD(make, name, CONSTANT, Stored) \
  if (dtype == DTYPE_##CONSTANT) return make(load_##name(*(const Stored *)element));
#define LOAD_REAL(name, CONSTANT, Stored, Value) LOAD(scalar_from_real, name, CONSTANT, Stored)
#define LOAD_INTEGER(name, CONSTANT, Stored, Value) \
  LOAD(scalar_from_integer, name, CONSTANT, Stored)
  FLOAT_DTYPES(LOAD_REAL)
  INTEGER_DTYPES(LOAD_INTEGER)
  __builtin_unreachable();
}

void scalar_store(Dtype dtype, void *element, Scalar scalar) {
  // Here `real` may have been rounded once already.
  bool is_large_integer = fabs(scalar.real) >= 0x1p53 && fabs(scalar.real) < 0x1p63;
  bool is_real = dtype_is_float(dtype) && !is_large_integer;
#define STORE(name, CONSTANT, Stored, Value)                                                   \
  case DTYPE_##CONSTANT:                                                                       \
    *(Stored *)element = is_real ? AS_##CONSTANT(scalar.real) : AS_##CONSTANT(scalar.integer); \
    break;
  switch (dtype) { DTYPES(STORE) }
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
