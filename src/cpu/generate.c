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
#include "cpu/vectors.h"

enum { CHUNK = BUFFER_BYTES / sizeof(double) };

#define FILL(sample, member, per_block)                               \
  for (int64_t i = 0; i < (count + (per_block)-1) / (per_block); i++) \
  sample(&plan, start / (per_block) + i, samples->member + (size_t)(per_block)*i)
#define FILL_SEQUENCE \
  SIMD for (int64_t i = 0; i < count; i++) samples->float64[i] = sequence_term(&plan, start + i)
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
  switch (sample_kind(given)) {
  case SAMPLE_FLOATS:
    KNOWING(GENERATE_UNIFORM, FILL(sample_floats, float32, 4)) FILL(sample_floats, float32, 4);
    break;
  case SAMPLE_DOUBLES:
    KNOWING(GENERATE_UNIFORM, FILL(sample_doubles, float64, 2))
    KNOWING(GENERATE_SEQUENCE, FILL_SEQUENCE)
    KNOWING(GENERATE_LINSPACE, FILL_SEQUENCE) FILL(sample_doubles, float64, 2);
    break;
  case SAMPLE_INTEGERS:
    KNOWING(GENERATE_SEQUENCE, FILL(sample_integers, int64, 2)) FILL(sample_integers, int64, 2);
    break;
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
