// Reading and writing single elements on the host: `load_float16(bits)`, `store_float16(value)`,
// and the same pair for every other dtype.
#pragma once

#include <math.h>
#include <string.h>

#include "core/base/dtype.h"

static inline float float_from_bits(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static inline uint32_t float_to_bits(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

static inline float load_bfloat16(uint16_t bits) { return float_from_bits((uint32_t)bits << 16); }

static inline uint16_t store_bfloat16(float value) {
  uint32_t bits = float_to_bits(value);
  if (isnan(value)) return 0x7fff;
  return (uint16_t)((bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
}

static inline float load_float16(uint16_t bits) {
  uint32_t sign = (uint32_t)(bits & 0x8000) << 16, magnitude = (uint32_t)(bits & 0x7fff) << 13;
  if ((bits & 0x7c00) == 0x7c00) return float_from_bits(sign | 0x7f800000 | magnitude);
  // The product moves the exponent to float's bias, and normalises subnormals.
  return float_from_bits(sign | magnitude) * 0x1p112F;
}

static inline uint16_t store_float16(float value) {
  uint32_t sign = (float_to_bits(value) >> 16) & 0x8000;
  float magnitude = fabsf(value);
  if (isnan(value)) return 0x7fff;
  if (magnitude >= 65520.0F) return (uint16_t)(sign | 0x7c00);
  // Adding 0.5 rounds to a multiple of 2^-24, the spacing of float16's subnormals.
  if (magnitude < 0x1p-14F) return (uint16_t)(sign | (float_to_bits(magnitude + 0.5F) & 0x7ff));
  uint32_t bits = float_to_bits(magnitude * 0x1p-112F);
  return (uint16_t)(sign | ((bits + 0xfff + ((bits >> 13) & 1)) >> 13));
}

#define PLAIN_ELEMENT(name, Stored, Value)                            \
  static inline Value load_##name(Stored element) { return element; } \
  static inline Stored store_##name(Value value) { return (Stored)value; }
PLAIN_ELEMENT(float32, float, float)
PLAIN_ELEMENT(float64, double, double)
PLAIN_ELEMENT(int64, int64_t, int64_t)
PLAIN_ELEMENT(int32, int32_t, int32_t)
PLAIN_ELEMENT(uint8, uint8_t, int32_t)
#undef PLAIN_ELEMENT

// Rounds to odd, so that rounding again to 16 bits gives what one rounding would have.
static inline float narrow_for_16_bits(double real) {
  float nearest = (float)real;
  uint32_t odd = (float_to_bits(nearest) - (fabs((double)nearest) > fabs(real))) | 1;
  return nearest == real || isnan(real) ? nearest : float_from_bits(odd);
}

// A value of any arithmetic type as each dtype stores it. Floats round to nearest. A float becomes
// an integer by truncating and saturating, NaN giving 0. An integer wraps into a narrower one.
#define AS_FLOAT32(x) ((float)(x))
#define AS_FLOAT64(x) ((double)(x))
#define AS_FLOAT16(x) store_float16(FOR_16_BITS(x))
#define AS_BFLOAT16(x) store_bfloat16(FOR_16_BITS(x))
#define AS_INT64(x) AS_INTEGER(int64_t, x, INT64_MIN, INT64_MAX)
#define AS_INT32(x) AS_INTEGER(int32_t, x, INT32_MIN, INT32_MAX)
#define AS_UINT8(x) AS_INTEGER(uint8_t, x, 0, UINT8_MAX)

// clang-format off
#define FOR_16_BITS(x) _Generic((x), \
  float: (float)(x), \
  int64_t: narrow_for_16_bits(ROUNDED_TO_ODD((int64_t)(x))), \
  default: narrow_for_16_bits((double)(x)))
#define AS_INTEGER(Stored, x, lowest, highest) _Generic((x), \
  float: SATURATED(Stored, (float)(x), (float)(lowest), lowest, (float)(highest), highest), \
  double: SATURATED(Stored, (double)(x), (double)(lowest), lowest, (double)(highest), highest), \
  default: (Stored)(x))
#define SATURATED(Stored, x, floor, lowest, ceiling, highest) \
  ((x) >= (ceiling) ? (Stored)(highest) : (x) <= (floor) ? (Stored)(lowest) : (Stored)(isnan(x) ? 0 : (x)))
// clang-format on
