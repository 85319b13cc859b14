// Softmax in doubles: each line's largest element, the sum of the exponentials, and the result.
#include "core/plans/softmax.h"

#include <math.h>

#include "cpu/lanes.h"
#include "cpu/operations.h"
#include "cpu/parallel.h"
#include "cpu/vector_math.h"
#include "cpu/vectors.h"

enum { SHORTEST_ALONE = 64, STRIP = BUFFER_BYTES / sizeof(double), KEPT = 4 * STRIP };
enum { MOST_SCRATCH = 16 << 20 }; // bytes

typedef struct {
  const SoftmaxPlan *plan;
  Bundling bundling;
  int64_t bundles_each; // in a share
  double *scratch;      // a bundle's worth for each share, or NULL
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

static void softmax_bundle(const SoftmaxPlan *plan, const Bundle *bundle, double *scratch) {
  int64_t length = plan->lines.length;
  Lanes largest, sums, ones;
  find_largest(plan, bundle, &largest);
  lanes_start(&sums, PASS_SUM, true, bundle->lanes);
  lanes_start(&ones, PASS_SUM, true, bundle->lanes);
  // Exponentials that fit here, or in the scratch, are not worked out twice.
  _Alignas(64) double nearby[KEPT];
  double *kept = scratch ? scratch : nearby;
  bool keeps = scratch || (!plan->logarithm && length * bundle->lanes <= KEPT);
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

static int64_t bundle_size(const Bundling *bundling) {
  return bundling->lines->length * bundling->lanes;
}

static void softmax_shares(const void *context, int64_t first, int64_t end) {
  const Args *args = context;
  const Bundling *bundling = &args->bundling;
  double *scratch = args->scratch ? args->scratch + first * bundle_size(bundling) : NULL;
  for (int64_t index = first * args->bundles_each;
       index < least(end * args->bundles_each, bundling->count); index++) {
    Bundle bundle = bundle_at(bundling, index);
    softmax_bundle(args->plan, &bundle, scratch);
  }
}

static double cost_of(const Lines *lines) {
  return 32 * (double)lines->starts.count * (double)lines->length;
}

static int64_t count_shares(const Bundling *bundling) {
  return least(bundling->count, useful_threads(cost_of(bundling->lines)));
}

static Status prepare(const Device *device, const void *untyped, Preparation *preparation) {
  (void)device;
  const SoftmaxPlan *plan = untyped;
  const Bundling bundling = bundling_of(&plan->lines, SHORTEST_ALONE, false);
  if (plan->logarithm || preparation->without_scratch || bundle_size(&bundling) <= KEPT)
    return STATUS_OK;
  size_t bytes = count_shares(&bundling) * bundle_size(&bundling) * sizeof(double);
  preparation->scratch_bytes = bytes <= MOST_SCRATCH ? bytes : 0;
  return STATUS_OK;
}

static Status softmax(const Launch *launch, const void *untyped) {
  const SoftmaxPlan *plan = untyped;
  Args args = {plan, bundling_of(&plan->lines, SHORTEST_ALONE, false), 1};
  int64_t shares = args.bundling.count;
  if (launch->preparation->scratch_bytes > 0) {
    shares = count_shares(&args.bundling);
    args.bundles_each = (args.bundling.count - 1) / shares + 1;
    args.scratch = launch->scratch;
  }
  parallel_for(shares, cost_of(&plan->lines), softmax_shares, &args);
  return STATUS_OK;
}

const Operation cpu_softmax = {softmax, prepare, .scratch_is_optional = true};
