// Softmax in doubles: each line's largest element, the sum of the exponentials, and the result.
#include "core/plans/softmax.h"

#include <math.h>

#include "cpu/lanes.h"
#include "cpu/operations.h"
#include "cpu/parallel.h"
#include "cpu/vector_math.h"
#include "cpu/vectors.h"

enum { SHORTEST_ALONE = 64, STRIP = BUFFER_BYTES / sizeof(double), KEPT = 4 * STRIP };

typedef struct {
  const SoftmaxPlan *plan;
  Bundling bundling;
} Args;

// Runs the statement on each element x[i] of a packed strip, which is in lane `line`.
#define EACH_ELEMENT(statement)                                       \
  const int count = strip->rows * strip->lanes, lanes = strip->lanes; \
  if (lanes == 1) {                                                   \
    const int line = 0;                                               \
    SIMD for (int64_t i = 0; i < count; i++) statement;               \
  } else {                                                            \
    for (int64_t row = 0; row < count; row += lanes)                  \
      SIMD for (int64_t line = 0; line < lanes; line++) {             \
        const int64_t i = row + line;                                 \
        statement;                                                    \
      }                                                               \
  }

// Below this every exponential is 0, and a masked -∞ would take the library's slow path.
static const double VANISHING = -746, HARMLESS = -1;

VECTORIZED(exponentiate, (double *x, const Strip *strip, const Wide *largest),
           (x, strip, largest)) {
  _Alignas(64) double powers[STRIP];
  EACH_ELEMENT(powers[i] = (x[i] -= largest[line].real) < VANISHING ? HARMLESS : x[i])
  vector_math(MATH_exp, DTYPE_FLOAT64, powers, NULL, count);
  SIMD for (int64_t i = 0; i < count; i++) x[i] = x[i] < VANISHING ? 0 : powers[i];
}

VECTORIZED(split_off_ones, (double *x, double *ones, int count), (x, ones, count)) {
  SIMD for (int64_t i = 0; i < count; i++) x[i] -= ones[i] = x[i] == 1 ? 1 : 0;
}

VECTORIZED(finish,
           (double *x, const Strip *strip, const Wide *largest, const Wide *factors,
            bool logarithm),
           (x, strip, largest, factors, logarithm)) {
  if (logarithm) {
    EACH_ELEMENT(x[i] = x[i] - largest[line].real - factors[line].real)
  } else {
    EACH_ELEMENT(x[i] *= factors[line].real)
  }
}

static void find_largest(const SoftmaxPlan *plan, const Bundle *bundle, Lanes *largest) {
  Buffer buffer;
  lanes_start(largest, PASS_LARGEST, true, bundle->lanes);
  int capacity = lanes_capacity(bundle, LINE_INPUT, plan->dtype);
  for (Strip strip = {0}; strip_advance(&strip, bundle, plan->lines.length, capacity);) {
    Block x =
        lanes_input(bundle_block(bundle, LINE_INPUT, plan->dtype, strip.start), &strip, &buffer);
    lanes_add(largest, &x, NULL, &strip);
  }
}

static void add_packed(Lanes *sums, double *x, const Strip *strip) {
  Block block = packed(DTYPE_FLOAT64, x, strip->lanes);
  lanes_add(sums, &block, NULL, strip);
}

// For a logarithm the terms that are 1 are summed apart, since they would swamp what that of a
// dominant element consists of.
static void add_terms(const SoftmaxPlan *plan, double *x, const Strip *strip, Lanes *sums,
                      Lanes *ones) {
  if (plan->logarithm) {
    Buffer buffer;
    split_off_ones(x, buffer.float64, strip->rows * strip->lanes);
    add_packed(ones, buffer.float64, strip);
  }
  add_packed(sums, x, strip);
}

static void softmax_bundle(const SoftmaxPlan *plan, const Bundle *bundle) {
  int64_t length = plan->lines.length;
  Lanes largest, sums, ones;
  find_largest(plan, bundle, &largest);
  lanes_start(&sums, PASS_SUM, true, bundle->lanes);
  lanes_start(&ones, PASS_SUM, true, bundle->lanes);
  // Exponentials that fit here are not worked out twice.
  _Alignas(64) double kept[KEPT];
  bool keeps = !plan->logarithm && length * bundle->lanes <= KEPT;
  for (Strip strip = {0}; strip_advance(&strip, bundle, length, STRIP);) {
    double *x = kept + (keeps ? strip.start * bundle->lanes : 0);
    strip_load(&strip, bundle_block(bundle, LINE_INPUT, plan->dtype, strip.start), DTYPE_FLOAT64,
               x);
    exponentiate(x, &strip, largest.first);
    add_terms(plan, x, &strip, &sums, &ones);
  }
  Wide *factors = sums.first;
  for (int i = 0; i < bundle->lanes; i++)
    factors[i].real =
        plan->logarithm ? ones.first[i].real - 1 + factors[i].real : 1 / factors[i].real;
  if (plan->logarithm) vector_math(MATH_log1p, DTYPE_FLOAT64, factors, NULL, bundle->lanes);
  for (Strip strip = {0}; strip_advance(&strip, bundle, length, STRIP);) {
    double *x = kept + (keeps ? strip.start * bundle->lanes : 0);
    if (!keeps)
      strip_load(&strip, bundle_block(bundle, LINE_INPUT, plan->dtype, strip.start), DTYPE_FLOAT64,
                 x);
    if (!keeps && !plan->logarithm) exponentiate(x, &strip, largest.first);
    finish(x, &strip, largest.first, factors, plan->logarithm);
    strip_store(&strip, bundle_block(bundle, LINE_RESULT, plan->dtype, strip.start), DTYPE_FLOAT64,
                x);
  }
}

static void softmax_bundles(const void *context, int64_t first, int64_t end) {
  const Args *args = context;
  for (int64_t index = first; index < end; index++) {
    Bundle bundle = bundle_at(&args->bundling, index);
    softmax_bundle(args->plan, &bundle);
  }
}

static Status softmax(const Launch *launch, const void *untyped) {
  (void)launch;
  const SoftmaxPlan *plan = untyped;
  const Lines *lines = &plan->lines;
  Args args = {plan, bundling_of(lines, SHORTEST_ALONE, false)};
  parallel_for(args.bundling.count, 32 * (double)lines->starts.count * (double)lines->length,
               softmax_bundles, &args);
  return STATUS_OK;
}

const Operation cpu_softmax = {softmax};
