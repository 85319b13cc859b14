// Random numbers and sequences on the CPU.
#include <math.h>

// On x86 these are calls, for the sake of a NaN second argument, which sampling never has.
#define fmax(x, bound)                   \
  ({                                     \
    const double value_ = (x);           \
    value_ > (bound) ? value_ : (bound); \
  })
#define fmin(x, bound)                       \
  ({                                         \
    const double limited_ = (x);             \
    limited_ < (bound) ? limited_ : (bound); \
  })
#define fmaxf(x, bound)                  \
  ({                                     \
    const float value_ = (x);            \
    value_ > (bound) ? value_ : (bound); \
  })
#define fminf(x, bound)                      \
  ({                                         \
    const float limited_ = (x);              \
    limited_ < (bound) ? limited_ : (bound); \
  })

#include "core/plans/sampling.h"
#include "cpu/convert.h"
#include "cpu/operations.h"
#include "cpu/parallel.h"
#include "cpu/vector_math.h"
#include "cpu/vectors.h"

enum { CHUNK = BUFFER_BYTES / sizeof(double) };

// Each word of every block, apart from the others, so that vectors can make them.
typedef struct {
  _Alignas(64) uint32_t word[4][CHUNK / 2];
} Words;

VECTORIZED(draw_words, (Generator generator, int64_t first, int64_t blocks, Words *words),
           (generator, first, blocks, words)) {
  for (int64_t i = 0; i < blocks; i++) {
    RandomBits bits = philox(generator, first + i);
    for (int k = 0; k < 4; k++) words->word[k][i] = bits.word[k];
  }
}

#define EACH_BLOCK for (int64_t i = 0; i < blocks; i++)
#define BITS \
  ((RandomBits){{words.word[0][i], words.word[1][i], words.word[2][i], words.word[3][i]}})
#define FILL_FLOATS EACH_BLOCK floats_of_bits(&plan, first + i, BITS, samples->float32 + 4 * i)
#define FILL_DOUBLES EACH_BLOCK doubles_of_bits(&plan, BITS, samples->float64 + 2 * i)
#define FILL_TERMS(member, term) \
  SIMD for (int64_t i = 0; i < count; i++) samples->member[i] = term(&plan, start + i)
// Told which distribution it is, the compiler keeps that one's code alone, and can use vectors.
#define KNOWING(known, fill)          \
  if (plan.distribution == (known)) { \
    plan.distribution = (known);      \
    fill;                             \
  } else

VECTORIZED(sample, (const GeneratePlan *given, int64_t start, int64_t count, Buffer *samples),
           (given, start, count, samples)) {
  GeneratePlan plan = *given;
  plan.generator = plan_generator(given);
  plan.at_replay = NULL;
  SampleKind kind = sample_kind(given);
  if (plan.distribution == GENERATE_LOGSPACE && plan.dtype != DTYPE_FLOAT64) {
    plan.distribution = GENERATE_LINSPACE; // for the exponents
    FILL_TERMS(float64, sequence_term);
    vector_math(MATH_exp10, DTYPE_FLOAT64, samples, NULL, (int)count);
    return;
  }
  if (!is_random(plan.distribution)) {
    if (kind == SAMPLE_INTEGERS)
      FILL_TERMS(int64, integer_term);
    else
      KNOWING(GENERATE_SEQUENCE, FILL_TERMS(float64, sequence_term))
    KNOWING(GENERATE_LINSPACE, FILL_TERMS(float64, sequence_term))
    FILL_TERMS(float64, sequence_term);
    return;
  }
  const int64_t per_block = kind == SAMPLE_FLOATS ? 4 : 2, first = start / per_block,
                blocks = (count - 1) / per_block + 1;
  Words words;
  draw_words(plan.generator, first, blocks, &words);
  switch (kind) {
  case SAMPLE_FLOATS:
    KNOWING(GENERATE_UNIFORM, FILL_FLOATS) KNOWING(GENERATE_BERNOULLI, FILL_FLOATS) FILL_FLOATS;
    break;
  case SAMPLE_DOUBLES: KNOWING(GENERATE_UNIFORM, FILL_DOUBLES) FILL_DOUBLES; break;
  case SAMPLE_INTEGERS: EACH_BLOCK integers_of_bits(&plan, BITS, samples->int64 + 2 * i); break;
  }
}

static void generate_chunks(const void *context, int64_t first, int64_t end) {
  static const Dtype sampled[] = {[SAMPLE_FLOATS] = DTYPE_FLOAT32,
                                  [SAMPLE_DOUBLES] = DTYPE_FLOAT64,
                                  [SAMPLE_INTEGERS] = DTYPE_INT64};
  const GeneratePlan *plan = context;
  Buffer samples;
  for (int64_t start = first * CHUNK; start < end * CHUNK; start += CHUNK) {
    int count = (int)least(CHUNK, plan->count - start);
    sample(plan, start, count, &samples);
    convert_elements(plan->dtype, (char *)plan->data + start * dtype_size(plan->dtype), 1,
                     sampled[sample_kind(plan)], &samples, 1, count);
  }
}

static Status generate(const Launch *launch, const void *untyped) {
  (void)launch;
  const GeneratePlan *plan = untyped;
  double cost = (double)plan->count * (is_random(plan->distribution) ? 32 : 8);
  parallel_for((plan->count + CHUNK - 1) / CHUNK, cost, generate_chunks, plan);
  return STATUS_OK;
}

const Operation cpu_generate = {generate};
