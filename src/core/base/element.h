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
