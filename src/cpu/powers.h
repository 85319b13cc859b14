// A float's power as 2^(y·log2 x), in doubles and with no branch. The series stop where a float can
// no longer tell, which makes this both nearer and quicker than libmvec's powf. Their terms
// are summed in pairs, so that few operations wait for each other.
#pragma once

#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <string.h>

#include "cpu/vectors.h"

enum { FRACTION_BITS = DBL_MANT_DIG - 1, EXPONENT_BIAS = DBL_MAX_EXP - 1 };

INLINED uint64_t bits_of_double(double x) {
  uint64_t bits;
  memcpy(&bits, &x, sizeof bits);
  return bits;
}

INLINED double double_of_bits(uint64_t bits) {
  double x;
  memcpy(&x, &bits, sizeof x);
  return x;
}

// The functions below serve only these.
INLINED bool is_ordinary_power(float x, float y) {
  return (x > 0) & (x <= FLT_MAX) & (fabsf(y) <= FLT_MAX);
}

// x is m·2^e with m from √½ to √2, and ln m is 2·atanh((m − 1) / (m + 1)).
INLINED double log2_for_power(double x) {
  const uint64_t bits = bits_of_double(x),
                 biased = (bits + bits_of_double(1) - bits_of_double(M_SQRT1_2)) >> FRACTION_BITS;
  const double e = double_of_bits(bits_of_double(0x1p52) | biased) - (0x1p52 + EXPONENT_BIAS),
               m = double_of_bits(bits + bits_of_double(1) - (biased << FRACTION_BITS)),
               s = (m - 1) / (m + 1), z = s * s, zz = z * z, c = 2 * M_LOG2E;
  return e +
         s * ((c + z * (c / 3)) + zz * (c / 5 + z * (c / 7)) + zz * zz * (c / 9 + z * (c / 11)));
}

// Of the power, kept within the reach of the next function.
INLINED double exponent_of_power(float x, float y) {
  const double beyond_floats = 200, exponent = y * log2_for_power(x);
  return fabs(exponent) < beyond_floats ? exponent : copysign(beyond_floats, exponent);
}

// x is n + t / ln 2 with a whole n. Adding `rounder` leaves n in the lowest bits.
INLINED float exp2_for_power(double x) {
  const double rounder = 0x1.8p52;
  const double n = x + rounder, t = (x - (n - rounder)) * M_LN2, tt = t * t,
               head = (1 + t) + tt * (1.0 / 2 + t * (1.0 / 6)),
               tail = (1.0 / 24 + t * (1.0 / 120)) + tt * (1.0 / 720 + t * (1.0 / 5040)),
               power = head + tt * tt * tail;
  return (float)double_of_bits(bits_of_double(power) + (bits_of_double(n) << FRACTION_BITS));
}
