#include "core/io/encoding.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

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

// Four bits of exponent, three of fraction, no infinity, and NaN with all seven set.
static uint16_t float16_from_e4m3(uint8_t bits) {
  int exponent = bits >> 3 & 15, fraction = bits & 7;
  double size = exponent == 0 ? ldexp(fraction, -9) : ldexp(8 + fraction, exponent - 10);
  if (exponent == 15 && fraction == 7) size = NAN;
  uint16_t half = 0;
  scalar_store(DTYPE_FLOAT16, &half, scalar_from_real(bits >> 7 ? -size : size));
  return half;
}

WIDENING(boolean, uint8_t, uint8_t, x != 0)
WIDENING(int8, uint8_t, int32_t, x - (x > INT8_MAX ? 256 : 0))
WIDENING(int16, int16_t, int32_t, x)
WIDENING(uint16, uint16_t, int32_t, x)
WIDENING(uint32, uint32_t, int64_t, x)
WIDENING(long32, int32_t, int64_t, x)
WIDENING(e5m2, uint8_t, uint16_t, x << 8)
WIDENING(e4m3, uint8_t, uint16_t, float16_from_e4m3(x))

static Status check_fits_int64(void *elements, int64_t count) {
  const uint64_t *values = elements;
  for (int64_t i = 0; i < count; i++)
    if (values[i] > INT64_MAX)
      return INVALID("the uint64 value %" PRIu64 " does not fit int64, the widest integer dtype",
                     values[i]);
  return STATUS_OK;
}

const Encoding *encoding_named(const char *name) {
#define DTYPE_ENCODING(name, CONSTANT, Stored, Value) {#name, sizeof(Stored), DTYPE_##CONSTANT},
  static const Encoding encodings[] = {
      {"bool", 1, DTYPE_UINT8, widen_boolean},      {"int8", 1, DTYPE_INT32, widen_int8},
      {"int16", 2, DTYPE_INT32, widen_int16},       {"uint16", 2, DTYPE_INT32, widen_uint16},
      {"uint32", 4, DTYPE_INT64, widen_uint32},     {"long32", 4, DTYPE_INT64, widen_long32},
      {"uint64", 8, DTYPE_INT64, check_fits_int64}, {"e5m2", 1, DTYPE_FLOAT16, widen_e5m2},
      {"e4m3", 1, DTYPE_FLOAT16, widen_e4m3},       DTYPES(DTYPE_ENCODING)};
#undef DTYPE_ENCODING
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

// A host may have chosen a locale that writes 0,5. Declare its stand-in as `C_LOCALE;`.
static void restore_locale(const locale_t *previous) { freelocale(uselocale(*previous)); }
#define C_LOCALE                                                \
  locale_t c_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0); \
  if (!c_locale) return NO_HOST_MEMORY();                       \
  __attribute__((cleanup(restore_locale), unused)) const locale_t previous = uselocale(c_locale)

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
  C_LOCALE;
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
  C_LOCALE;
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

Status write_elements(File *file, Dtype dtype, Form form, const void *elements, int64_t count) {
  return form == FORM_TEXT ? print_elements(file, dtype, elements, count)
                           : file_write(file, elements, count * dtype_size(dtype));
}
