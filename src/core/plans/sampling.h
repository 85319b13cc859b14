// The arithmetic behind a GeneratePlan.
#pragma once

#include <math.h>

#include "core/plans/generate.h"
#include "core/plans/shared.h"

typedef struct {
  uint32_t word[4];
} RandomBits;

// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), keyed by the seed. Its counter is the
// block's position in the tensor, then the draw.
SHARED_FUNCTION RandomBits philox(Generator generator, uint64_t block) {
  uint32_t key0 = (uint32_t)generator.seed, key1 = (uint32_t)(generator.seed >> 32);
  RandomBits x = {{(uint32_t)block, (uint32_t)(block >> 32), (uint32_t)generator.draws,
                   (uint32_t)(generator.draws >> 32)}};
  for (int round = 0; round < 10; round++, key0 += 0x9E3779B9, key1 += 0xBB67AE85) {
    uint64_t first = (uint64_t)0xD2511F53 * x.word[0], second = (uint64_t)0xCD9E8D57 * x.word[2];
    RandomBits next = {{(uint32_t)(second >> 32) ^ x.word[1] ^ key0, (uint32_t)second,
                        (uint32_t)(first >> 32) ^ x.word[3] ^ key1, (uint32_t)first}};
    x = next;
  }
  return x;
}

SHARED_FUNCTION Generator plan_generator(const GeneratePlan *plan) {
  if (!plan->at_replay) return plan->generator;
  Generator now = {plan->at_replay->seed, plan->at_replay->draws + plan->generator.draws};
  return now;
}

// Every block of 128 random bits gives four floats, two doubles or two integers.
typedef enum { SAMPLE_FLOATS, SAMPLE_DOUBLES, SAMPLE_INTEGERS } SampleKind;

SHARED_FUNCTION SampleKind sample_kind(const GeneratePlan *plan) {
  Distribution distribution = plan->distribution;
  bool whole = plan->dtype >= DTYPE_INT64;
  if (distribution == GENERATE_INTEGER || (distribution == GENERATE_SEQUENCE && whole))
    return SAMPLE_INTEGERS;
  if (distribution == GENERATE_BERNOULLI) return SAMPLE_FLOATS;
  // Floats are too coarse for long runs of successes.
  bool runs_long = distribution == GENERATE_GEOMETRIC && plan->p.real > 0.9;
  bool wide = plan->dtype == DTYPE_FLOAT64 || !is_random(distribution) || runs_long;
  return wide ? SAMPLE_DOUBLES : SAMPLE_FLOATS;
}

SHARED_FUNCTION uint64_t random_half(RandomBits bits, int half) {
  return (uint64_t)bits.word[2 * half + 1] << 32 | bits.word[2 * half];
}

// A GPU's own approximations are good to 2^-21, where they are used here.
#ifdef __CUDA_ARCH__
#define QUICK(function) __##function
#else
#define QUICK(function) function
#endif

// -log(1 - u) for the u in the middle of the word's share of (0, 1). A float holds u well only near
// 0, and 1 - u only near 1.
SHARED_FUNCTION float exponential_of_word(uint32_t word) {
  bool is_small = word < 1U << 27;
  float u = fmaf((float)(is_small ? word : ~word), 0x1p-32F, 0x1p-33F);
  return is_small ? u * (1 + u * (1.0F / 2 + u * (1.0F / 3 + u * (1.0F / 4 + u * (1.0F / 5)))))
                  : -QUICK(logf)(u);
}

// In (-1/2, 1/2), never 0, and finest near it.
SHARED_FUNCTION float centred_of_word(uint32_t word) {
  return fmaf((float)(int32_t)word, 0x1p-32F, 0x1p-33F);
}

// Of an angle within a quarter turn of 0. Near 0, a GPU's own sine is too coarse.
SHARED_FUNCTION float cotangent(float angle) {
#ifdef __CUDA_ARCH__
  float square = angle * angle,
        series = angle * (1 - square * (1.0F / 6 - square * (1.0F / 120 - square * (1.0F / 5040))));
  return __fdividef(__cosf(angle), square < 0.25F ? series : __sinf(angle));
#else
  return 1 / tanf(angle);
#endif
}

// Whether a uniform number of 64 bits is below the chance. Only once in 2^32 times do its first 32
// leave that open; the rest then come from a block that no tensor reaches.
SHARED_FUNCTION float bernoulli_trial(const GeneratePlan *plan, int64_t position, uint32_t word) {
  double chance = plan->p.real;
  if (plan->chances && position < plan->count)
    chance = plan->chance_dtype == DTYPE_FLOAT32 ? ((const float *)plan->chances)[position]
                                                 : ((const double *)plan->chances)[position];
  if (!(chance > 0 && chance < 1)) return chance >= 1 ? 1 : chance <= 0 ? 0 : NAN;
  uint64_t threshold = (uint64_t)(chance * 0x1p64);
  if (word != threshold >> 32) return (float)(word < threshold >> 32);
  uint32_t low_word = philox(plan_generator(plan), (uint64_t)position | 1ULL << 63).word[0];
  return (float)(low_word < (uint32_t)threshold);
}

// Makes a sample of the plan's distribution out of its standard form x. `f` is the suffix of the
// math functions.
#define DEFINE_SHAPING(name, Real, f)                                                       \
  SHARED_FUNCTION Real name(const GeneratePlan *plan, Real x) {                             \
    Real p = (Real)plan->p.real, q = (Real)plan->q.real, lowest = (Real)plan->lowest;       \
    switch (plan->distribution) {                                                           \
    case GENERATE_UNIFORM:                                                                  \
      return fmin##f(fmax##f(fma##f(x, q, fma##f(-x, p, p)), lowest), (Real)plan->highest); \
    case GENERATE_LOG_NORMAL: return fmax##f(exp##f(p + q * x), lowest);                    \
    case GENERATE_EXPONENTIAL: return fmax##f(isinf(1 / p) ? x / p : x * (1 / p), lowest);  \
    case GENERATE_GEOMETRIC: return floor##f(x * q) + 1;                                    \
    default: return p + q * x;                                                              \
    }                                                                                       \
  }
DEFINE_SHAPING(shape_float, float, f)
DEFINE_SHAPING(shape_double, double, )

#define PI 3.14159265358979323846

SHARED_FUNCTION bool is_from_normal(Distribution distribution) {
  return distribution == GENERATE_NORMAL || distribution == GENERATE_LOG_NORMAL;
}

SHARED_FUNCTION void floats_of_bits(const GeneratePlan *plan, int64_t block, RandomBits bits,
                                    float *samples) {
  const uint32_t *word = bits.word;
  Distribution distribution = plan->distribution;
  if (distribution == GENERATE_BERNOULLI) {
    for (int i = 0; i < 4; i++) samples[i] = bernoulli_trial(plan, 4 * block + i, word[i]);
    return;
  }
  if (is_from_normal(distribution)) {
    for (int i = 0; i < 4; i += 2) { // Box and Muller's transform
      float radius = sqrtf(2 * exponential_of_word(word[i]));
      float angle = (float)(2 * PI) * centred_of_word(word[i + 1] ^ 1U << 31);
      samples[i] = radius * QUICK(cosf)(angle);
      samples[i + 1] = radius * QUICK(sinf)(angle);
    }
  } else if (distribution == GENERATE_EXPONENTIAL || distribution == GENERATE_GEOMETRIC) {
    for (int i = 0; i < 4; i++) samples[i] = exponential_of_word(word[i]);
  } else if (distribution == GENERATE_CAUCHY) {
    for (int i = 0; i < 4; i++) samples[i] = -cotangent((float)PI * centred_of_word(word[i]));
  } else {
    for (int i = 0; i < 4; i++) samples[i] = (float)(word[i] >> 8) * 0x1p-24F;
  }
  for (int i = 0; i < 4; i++) samples[i] = shape_float(plan, samples[i]);
}

SHARED_FUNCTION void sample_floats(const GeneratePlan *plan, int64_t block, float *samples) {
  floats_of_bits(plan, block, philox(plan_generator(plan), block), samples);
}

// Rounds at the same steps as Torch7, so that steps of 0.2 from -1 meet 0 exactly.
SHARED_FUNCTION double sequence_term(const GeneratePlan *plan, int64_t position) {
  double p = plan->p.real, q = plan->q.real, i = (double)position, last = (double)(plan->count - 1);
  // The fma is a product that no compiler fuses with the sum.
  if (plan->distribution == GENERATE_SEQUENCE)
    return fmin(fmax(p + fma(i, q, 0.0), plan->lowest), plan->highest);
  double term = i == 0 ? p : i == last ? q : p + i * (q - p) / last;
  if (plan->distribution == GENERATE_LINSPACE) return term;
  // exp10 is quicker, but may miss a power of 10 by a bit that only a double shows.
  return plan->dtype == DTYPE_FLOAT64 ? pow(10.0, term) : exp10(term);
}

SHARED_FUNCTION void doubles_of_bits(const GeneratePlan *plan, RandomBits bits, double *samples) {
  for (int i = 0; i < 2; i++) samples[i] = (double)(random_half(bits, i) >> 11) * 0x1p-53;
  if (is_from_normal(plan->distribution)) {
    double radius = sqrt(-2 * log(1 - samples[0])), angle = PI * (2 * samples[1] - 1);
    samples[0] = radius * cos(angle);
    samples[1] = radius * sin(angle);
  }
  for (int i = 0; i < 2; i++) {
    double x = samples[i];
    switch (plan->distribution) {
    case GENERATE_GEOMETRIC:
    case GENERATE_EXPONENTIAL: samples[i] = shape_double(plan, 0 - log(1 - x)); break;
    case GENERATE_CAUCHY: samples[i] = shape_double(plan, tan(PI * (x - 0.5))); break;
    default: samples[i] = shape_double(plan, x);
    }
  }
}

SHARED_FUNCTION void sample_doubles(const GeneratePlan *plan, int64_t block, double *samples) {
  if (is_random(plan->distribution))
    doubles_of_bits(plan, philox(plan_generator(plan), block), samples);
  else
    for (int i = 0; i < 2; i++) samples[i] = sequence_term(plan, 2 * block + i);
}

SHARED_FUNCTION void integers_of_bits(const GeneratePlan *plan, RandomBits bits, int64_t *samples) {
  uint64_t p = (uint64_t)plan->p.integer, span = (uint64_t)plan->q.integer - p + 1;
  for (int i = 0; i < 2; i++) {
    uint64_t x = random_half(bits, i);
    samples[i] = (int64_t)(span ? p + (uint64_t)(((unsigned __int128)x * span) >> 64) : x);
  }
}

SHARED_FUNCTION int64_t integer_term(const GeneratePlan *plan, int64_t position) {
  return (int64_t)((uint64_t)plan->p.integer + (uint64_t)position * (uint64_t)plan->q.integer);
}

SHARED_FUNCTION void sample_integers(const GeneratePlan *plan, int64_t block, int64_t *samples) {
  if (plan->distribution == GENERATE_SEQUENCE)
    for (int i = 0; i < 2; i++) samples[i] = integer_term(plan, 2 * block + i);
  else
    integers_of_bits(plan, philox(plan_generator(plan), block), samples);
}
