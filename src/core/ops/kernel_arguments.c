// Which values a kernel's parameter takes, and the bytes that it receives for them.
#include <math.h>
#include <string.h>

#include "core/ops/kernel.h"

static const char *integer_name(size_t bytes) {
  return bytes == 1 ? "char" : bytes == 2 ? "short" : bytes == 4 ? "int" : "long long";
}

static Text value_name(const Parameter *type) {
  switch (type->kind) {
  case VALUE_VOID: return format_text("void");
  case VALUE_BOOL: return format_text("bool");
  case VALUE_SIGNED: return format_text("%s", integer_name(type->lane_bytes));
  case VALUE_UNSIGNED: return format_text("unsigned %s", integer_name(type->lane_bytes));
  case VALUE_REAL: return format_text(type->lane_bytes == sizeof(float) ? "float" : "double");
  case VALUE_FLOAT16: return format_text("__half");
  case VALUE_BFLOAT16: return format_text("__nv_bfloat16");
  default: return format_text("struct");
  }
}

static bool has_lanes(const Parameter *type) {
  return type->kind > VALUE_VOID && type->bytes > type->lane_bytes;
}

Text parameter_text(const Parameter *type) {
  Text lanes = has_lanes(type) ? format_text("[%zu]", type->bytes / type->lane_bytes) : (Text){""};
  return format_text("%s%s%s%s", type->is_const ? "const " : "", value_name(type).text, lanes.text,
                     type->is_pointer ? " *" : "");
}

// Each integer dtype also stands for the type of the other sign, which has no dtype of its own.
static bool find_dtype(const Parameter *type, Dtype *dtype) {
  size_t bytes = type->lane_bytes;
  switch (type->kind) {
  case VALUE_REAL: *dtype = bytes == sizeof(float) ? DTYPE_FLOAT32 : DTYPE_FLOAT64; break;
  case VALUE_FLOAT16: *dtype = DTYPE_FLOAT16; break;
  case VALUE_BFLOAT16: *dtype = DTYPE_BFLOAT16; break;
  default: *dtype = bytes == 1 ? DTYPE_UINT8 : bytes == 4 ? DTYPE_INT32 : DTYPE_INT64;
  }
  return dtype_size(*dtype) == bytes;
}

static Status refuse(const Argument *argument, const char *wanted) {
  Text given = format_text("%s", argument->number.integer ? "true" : "false");
  if (argument->given == GIVEN_BUFFER) given = format_text("a buffer");
  if (argument->given == GIVEN_NUMBER) given = number_text(argument->number.real);
  if (argument->given == GIVEN_BYTES) given = format_text("a string of %zu", argument->length);
  if (argument->given == GIVEN_TENSOR)
    given = format_text("a %s tensor", tensor_text(argument->tensor).text);
  return INVALID("it takes %s, not %s", wanted, given.text);
}

static Status check_elements(const Argument *argument, const Parameter *type) {
  Dtype dtype;
  if (argument->given == GIVEN_BUFFER || type->kind <= VALUE_VOID) return STATUS_OK;
  if (!find_dtype(type, &dtype)) return refuse(argument, "a buffer, as no dtype matches");
  if (dtype == argument->tensor->dtype) return STATUS_OK;
  return INVALID("the tensor is %s. Convert it with :to(\"%s\")",
                 dtype_name(argument->tensor->dtype), dtype_name(dtype));
}

static Status encode_pointer(const Argument *argument, const Parameter *type, const Place *place,
                             uint64_t *slot) {
  const Tensor *tensor = argument->tensor;
  if (argument->given == GIVEN_BOOLEAN && !argument->number.integer) return STATUS_OK;
  if (!tensor) return refuse(argument, "a tensor, a buffer, or false for a null pointer");
  if (tensor_place(tensor) != place)
    return INVALID("its memory is on %s, but the kernel runs on %s. Move it with :to(device)",
                   tensor_place(tensor)->device->label, place->device->label);
  TRY(check_elements(argument, type));
  if (tensor_count(tensor) == 0) return STATUS_OK;
  if (!tensor_is_contiguous(tensor))
    return INVALID("the %s tensor is not contiguous, and a kernel sees only its address. Pass "
                   "its :contiguous() copy",
                   tensor_text(tensor).text);
  *slot = (uintptr_t)tensor_data(tensor);
  if (*slot % type->alignment == 0) return STATUS_OK;
  return INVALID("the tensor does not start at a multiple of %zu bytes. Pass a :clone() of it",
                 type->alignment);
}

static Status encode_integer(const Argument *argument, const Parameter *type, uint64_t *slot) {
  Scalar number = argument->number;
  int bits = 8 * (int)type->bytes - (type->kind == VALUE_SIGNED);
  double end = ldexp(1, bits), lowest = type->kind == VALUE_SIGNED ? -end : 0;
  // The largest integers of Lua 5.3 round up to 2^63 as reals.
  bool is_below_end = number.real < end || (argument->is_integer && bits == 63);
  if (argument->given == GIVEN_NUMBER && number.real == trunc(number.real) &&
      number.real >= lowest && is_below_end) {
    // Little-endian, so a narrower parameter finds its bytes at the start.
    *slot =
        argument->is_integer || number.real < 0 ? (uint64_t)number.integer : (uint64_t)number.real;
    return STATUS_OK;
  }
  unsigned long long highest = UINT64_MAX >> (64 - bits);
  return refuse(argument, format_text("a whole number from %.0f to %llu", lowest, highest).text);
}

static Status encode_real(const Argument *argument, const Parameter *type, uint64_t *slot) {
  Dtype dtype;
  find_dtype(type, &dtype);
  if (argument->given != GIVEN_NUMBER) return refuse(argument, "a number");
  if (isfinite(argument->number.real) && isinf(scalar_round(argument->number, dtype).real))
    return INVALID("%s is out of its range", number_text(argument->number.real).text);
  scalar_store(dtype, slot, argument->number);
  return STATUS_OK;
}

Status argument_encode(const Argument *argument, const Parameter *type, const Place *place,
                       uint64_t *slot, void **value) {
  *slot = 0;
  *value = slot;
  if (type->is_pointer) return encode_pointer(argument, type, place, slot);
  if (type->kind == VALUE_OTHER || has_lanes(type)) {
    *value = (void *)argument->bytes;
    if (argument->given == GIVEN_BYTES && argument->length == type->bytes) return STATUS_OK;
    return refuse(argument, format_text("a string of its %zu bytes", type->bytes).text);
  }
  if (type->kind >= VALUE_REAL) return encode_real(argument, type, slot);
  if (type->kind != VALUE_BOOL) return encode_integer(argument, type, slot);
  *slot = (uint64_t)argument->number.integer;
  return argument->given == GIVEN_BOOLEAN ? STATUS_OK : refuse(argument, "true or false");
}
