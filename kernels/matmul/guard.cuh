// Decides, from a census of both operands, how a float32 product keeps the accuracy promise.
// docs/matmul.md gives the reasoning behind each test.
#pragma once

#include <limits.h>
#include <math.h>

enum Method : int {
  TWO_FLOAT16_PARTS,    // 23 bits of each entry, in three tensor-core products
  THREE_BFLOAT16_PARTS, // all 24 bits, in six
  MULTIPLY_ADDS,
};

constexpr int CENSUS_LEVELS = 8;

// The worst that is true of any line of an operand. A line's peak is its largest magnitude, and its
// yardstick one of its magnitudes, at least a third of the peak. Lines of zeros take no part, since
// every method multiplies them exactly.
struct alignas(16) Census {
  // Each field but the last is the least over the lines; hence the negations.
  // Positive floats are kept as their bits, which order them, and infinity and NaN after them.
  enum Field {
    AT_LEVEL,                        // + i: entries of at least 2^-i of the yardstick
    BELOW_YARDSTICK = CENSUS_LEVELS, // entries smaller than it
    YARDSTICK_OVER_PEAK,
    MINUS_PEAK,
    MINUS_SPAN,   // binades from the yardstick down to the least non-zero entry
    ABSENT_KINDS, // lines are hashed into 31 kinds; a bit for each that no line has
    FIELDS,
  };
  static constexpr int NO_LINES = INT_MAX;
  int fields[FIELDS];

  __device__ static int merge(int field, int x, int y) {
    return field == ABSENT_KINDS ? x & y : min(x, y);
  }
  __device__ int kinds() const { return __popc(NO_LINES & ~fields[ABSENT_KINDS]); }
  __device__ bool is_zero() const { return fields[MINUS_SPAN] == NO_LINES; }
  __device__ double peak() const { return is_zero() ? 0 : __int_as_float(-fields[MINUS_PEAK]); }
};

// A lower bound on Σ|a||b| for every dot product, in units of its two lines' peaks. Where x entries
// of one line reach a level and y of the other reach another, at least x + y - k of them meet.
__device__ inline float least_weight(const Census &a, const Census &b, int k) {
  auto step = [](int level) {
    return 1.0F / (level == CENSUS_LEVELS - 1 ? 1 << level : 2 << level);
  };
  float weight = 0;
#pragma unroll
  for (int i = 0; i < CENSUS_LEVELS; i++)
#pragma unroll
    for (int j = 0; j < CENSUS_LEVELS; j++)
      weight += step(i) * step(j) * max(a.fields[i] + b.fields[j] - k, 0);
  return weight * __int_as_float(a.fields[Census::YARDSTICK_OVER_PEAK]) *
         __int_as_float(b.fields[Census::YARDSTICK_OVER_PEAK]);
}

__device__ inline Method choose_method(const Census &a, const Census &b, int k) {
  // Infinities, NaNs and sums that may overflow must fall where IEEE arithmetic puts them.
  if (!(a.peak() * b.peak() * k < 0x1p127)) return MULTIPLY_ADDS;
  if (a.is_zero() || b.is_zero()) return TWO_FLOAT16_PARTS;

  // The promise compares worst entries. Among hundreds of unlike float32 sums one has bad luck with
  // its roundings; among a few, all may come out better than the tensor cores can match.
  if (a.kinds() * b.kinds() < 256) return MULTIPLY_ADDS;

  // Two parts leave each term a few roundings out, which shows unless many unlike terms share the
  // sum; and float16's underflow costs up to k·2^-37, which must stay below one rounding.
  int overlap = a.fields[CENSUS_LEVELS - 1] + b.fields[CENSUS_LEVELS - 1] - k;
  bool terms_repeat =
      max(a.fields[Census::BELOW_YARDSTICK], b.fields[Census::BELOW_YARDSTICK]) < k - k / 8;
  if (overlap >= 32 && !terms_repeat && least_weight(a, b, k) >= fmaxf(0.5F, k * 0x1p-13F))
    return TWO_FLOAT16_PARTS;

  // With yardsticks at 2^46, no part, and no product of parts that matters, may underflow.
  int a_span = -a.fields[Census::MINUS_SPAN], b_span = -b.fields[Census::MINUS_SPAN];
  return max(a_span, b_span) <= 148 && a_span + b_span <= 186 ? THREE_BFLOAT16_PARTS
                                                              : MULTIPLY_ADDS;
}
