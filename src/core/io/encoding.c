#include "core/io/encoding.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/element.h"
#include "core/io/locale.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "files assume a little-endian host");

// Backwards, so that no element is overwritten before it is read.
#define WIDENING(name, Narrow, Wide, expression)                      \
  static Status widen_##name(void *elements, int64_t count) {         \
    for (int64_t i = count - 1; i >= 0; i--) {                        \
      Narrow x;                                                       \
      memcpy(&x, (char *)elements + i * sizeof x, sizeof x);          \
      Wide wide = (expression);                                       \
      memcpy((char *)elements + i * sizeof wide, &wide, sizeof wide); \
    }                                                                 \
    return STATUS_OK;                                                 \
  }

// Gives `narrow` for each `x`, and stops at the first for which `fits` is false.
#define NARROWING(name, Narrow, Wide, expression, fits)                     \
  static bool narrow_##name(void *elements, int64_t count) {                \
    for (int64_t i = 0; i < count; i++) {                                   \
      Wide x;                                                               \
      memcpy(&x, (char *)elements + i * sizeof x, sizeof x);                \
      Narrow narrow = (Narrow)(expression);                                 \
      if (!(fits)) return false;                                            \
      memcpy((char *)elements + i * sizeof narrow, &narrow, sizeof narrow); \
    }                                                                       \
    return true;                                                            \
  }

#define INTEGER_ENCODING(name, Narrow, Wide) \
  WIDENING(name, Narrow, Wide, (Wide)x)      \
  NARROWING(name, Narrow, Wide, x, (Wide)narrow == x)

INTEGER_ENCODING(int8, int8_t, int32_t)
INTEGER_ENCODING(int16, int16_t, int32_t)
INTEGER_ENCODING(uint16, uint16_t, int32_t)
INTEGER_ENCODING(uint32, uint32_t, int64_t)
INTEGER_ENCODING(long32, int32_t, int64_t)
WIDENING(boolean, uint8_t, uint8_t, x != 0)
NARROWING(boolean, uint8_t, uint8_t, x, x <= 1)
NARROWING(uint64, uint64_t, int64_t, x, x >= 0)

static Status widen_uint64(void *elements, int64_t count) {
  const uint64_t *values = elements;
  for (int64_t i = 0; i < count; i++)
    if (values[i] > INT64_MAX)
      return INVALID("the uint64 value %" PRIu64 " does not fit int64, the widest integer dtype",
                     values[i]);
  return STATUS_OK;
}

enum { FLOAT16_SIGN = 0x8000, FLOAT16_INFINITY = 0x7c00, FLOAT16_NAN = 0x7e00 };

static bool float16_is_nan(uint16_t half) { return (half & ~FLOAT16_SIGN) > FLOAT16_INFINITY; }

// E5M2 is the upper byte of a float16.
WIDENING(e5m2, uint8_t, uint16_t, x << 8)
NARROWING(e5m2, uint8_t, uint16_t, (float16_is_nan(x) && x & 0xff ? x | FLOAT16_NAN : x) >> 8,
          (x & 0xff) == 0 || float16_is_nan(x))

// The 8-bit floats that have no infinity.
typedef struct {
  int fraction_bits;
  float rebias; // 2 to the power of float32's exponent bias less this one's
  uint8_t nan;  // 0x7f with either sign, or 0x80 in the place of -0
} Float8;

static uint16_t float16_from_float8(Float8 format, uint8_t bits) {
  uint16_t sign = (bits & 0x80) << 8;
  if (bits == format.nan || bits == (format.nan | 0x80)) return sign | FLOAT16_NAN;
  float size = float_from_bits((uint32_t)(bits & 0x7f) << (23 - format.fraction_bits));
  return sign | store_float16(size * format.rebias);
}

// Right only for a value that the format holds.
static uint8_t float8_from_float16(Float8 format, uint16_t half) {
  uint8_t sign = half >> 8 & 0x80;
  if (float16_is_nan(half)) return sign | format.nan;
  uint32_t size = float_to_bits(load_float16(half) / format.rebias);
  return sign | (size >> (23 - format.fraction_bits) & 0x7f);
}

#define FLOAT8_ENCODING(name, ...)                                 \
  static const Float8 name = {__VA_ARGS__};                        \
  WIDENING(name, uint8_t, uint16_t, float16_from_float8(name, x))  \
  NARROWING(name, uint8_t, uint16_t, float8_from_float16(name, x), \
            float16_from_float8(name, narrow) == x || float16_is_nan(x))

FLOAT8_ENCODING(e4m3, 3, 0x1p120F, 0x7f)
FLOAT8_ENCODING(e4m3fnuz, 3, 0x1p119F, 0x80)
FLOAT8_ENCODING(e5m2fnuz, 2, 0x1p111F, 0x80)

// E8M0 is a bare exponent, from 2^-127 up. Only bfloat16 has that range in 16 bits.
static uint16_t bfloat16_from_e8m0(uint8_t bits) {
  return bits << 7 | (bits == 0 || bits == 0xff ? 0x40 : 0);
}

WIDENING(e8m0, uint8_t, uint16_t, bfloat16_from_e8m0(x))
NARROWING(e8m0, uint8_t, uint16_t, x >> 7,
          bfloat16_from_e8m0(narrow) == x || isnan(load_bfloat16(x)))

const Encoding *encoding_named(const char *name) {
#define WIDENED(name, bytes, DTYPE) \
  { #name, bytes, DTYPE_##DTYPE, widen_##name, narrow_##name }
#define DTYPE_ENCODING(name, CONSTANT, Stored, Value) {#name, sizeof(Stored), DTYPE_##CONSTANT},
  static const Encoding encodings[] = {
      DTYPES(DTYPE_ENCODING) WIDENED(long32, 4, INT64),
      WIDENED(boolean, 1, UINT8),
      WIDENED(int8, 1, INT32),
      WIDENED(int16, 2, INT32),
      WIDENED(uint16, 2, INT32),
      WIDENED(uint32, 4, INT64),
      WIDENED(uint64, 8, INT64),
      WIDENED(e5m2, 1, FLOAT16),
      WIDENED(e4m3, 1, FLOAT16),
      WIDENED(e4m3fnuz, 1, FLOAT16),
      WIDENED(e5m2fnuz, 1, FLOAT16),
      WIDENED(e8m0, 1, BFLOAT16),
  };
#undef DTYPE_ENCODING
#undef WIDENED
  for (size_t i = 0; i < sizeof encodings / sizeof *encodings; i++)
    if (strcmp(name, encodings[i].name) == 0) return &encodings[i];
  return NULL;
}

static void reverse_bytes(char *elements, size_t bytes, int64_t count) {
  for (char *element = elements; element < elements + count * bytes; element += bytes) {
    for (size_t low = 0, high = bytes - 1; low < high; low++, high--) {
      char byte = element[low];
      element[low] = element[high];
      element[high] = byte;
    }
  }
}

enum { WORD_SIZE = 64 };

// Leaves the space that ends the word unread.
static Status scan_word(File *file, char word[WORD_SIZE]) {
  int next = getc_unlocked(file->stream), length = 0;
  while (isspace(next)) next = getc_unlocked(file->stream);
  for (; next != EOF && !isspace(next); next = getc_unlocked(file->stream)) {
    if (length == WORD_SIZE - 1) return INVALID("expected a number, not \"%.20s...\"", word);
    word[length++] = isprint(next) ? (char)next : '?';
  }
  word[length] = '\0';
  if (next == EOF && length > 0)
    return INVALID("the file may be truncated: no line end follows its last number, %s. If it is "
                   "whole, add one",
                   word);
  if (next == EOF) return file_read(file, word, 1); // for its message
  ungetc(next, file->stream);
  return STATUS_OK;
}

static Status scan_elements(File *file, Dtype dtype, char *elements, int64_t count) {
  USE_LOCALE("C");
  bool is_float = dtype_is_float(dtype);
  for (int64_t i = 0; i < count; i++) {
    char word[WORD_SIZE], *end = NULL;
    TRY(scan_word(file, word));
    errno = 0;
    Scalar value = is_float ? scalar_from_real(strtod(word, &end))
                            : scalar_from_integer(strtoll(word, &end, 10));
    if (*end || (!is_float && errno == ERANGE))
      return INVALID("expected a %snumber, not \"%s\"", is_float ? "" : "whole ", word);
    TRY(scalar_check(value, dtype));
    scalar_store(dtype, elements + i * dtype_size(dtype), value);
  }
  return STATUS_OK;
}

Status read_elements(File *file, const Encoding *encoding, Form form, void *elements,
                     int64_t count) {
  if (form == FORM_TEXT) return scan_elements(file, encoding->dtype, elements, count);
  TRY(file_read(file, elements, count * encoding->bytes));
  if (form == FORM_BIG_ENDIAN) reverse_bytes(elements, encoding->bytes, count);
  return encoding->widen ? encoding->widen(elements, count) : STATUS_OK;
}

static Status print_elements(File *file, Dtype dtype, const char *elements, int64_t count) {
  USE_LOCALE("C");
  int digits = dtype == DTYPE_FLOAT64 ? 17 : 9; // enough to read back the same number
  for (int64_t i = 0; i < count; i++) {
    Scalar value = scalar_load(dtype, elements + i * dtype_size(dtype));
    char word[WORD_SIZE];
    int length = dtype_is_float(dtype) ? snprintf(word, sizeof word, "%.*g", digits, value.real)
                                       : snprintf(word, sizeof word, "%" PRId64, value.integer);
    word[length] = i == count - 1 ? '\n' : ' ';
    TRY(file_write(file, word, length + 1));
  }
  return STATUS_OK;
}

Status write_elements(File *file, const Encoding *encoding, Form form, void *elements,
                      int64_t count) {
  if (form == FORM_TEXT) return print_elements(file, encoding->dtype, elements, count);
  if (encoding->narrow && !encoding->narrow(elements, count))
    return INVALID("a value does not fit %s", encoding->name);
  if (form == FORM_BIG_ENDIAN) reverse_bytes(elements, encoding->bytes, count);
  return file_write(file, elements, count * encoding->bytes);
}
