#include "cpu/passes.h"

#include <stdatomic.h>
#include <string.h>

#include "cpu/parallel.h"
#include "cpu/vector_math.h"
#include "cpu/vectors.h"

enum { MOST_PARTS = 64, PARTIALS = 4096, SMALLEST_PART = 1 << 16 };

typedef struct {
  const Subject *subject;
  Pass pass;
  Terms terms;
  const Wide *pivots;
  int64_t parts;
  Wide *first, *second; // each part's results
  atomic_bool *settled; // the rest cannot change the answer
} Args;

VECTORIZED(take_magnitudes, (double *x, const double *y, int count), (x, y, count)) {
  if (y)
    SIMD for (int64_t i = 0; i < count; i++) x[i] = fabs(x[i] - y[i]);
  else
    SIMD for (int64_t i = 0; i < count; i++) x[i] = fabs(x[i]);
}

// Gives each element of the strip its lane's pivot.
VECTORIZED(spread_pivots, (double *room, const Wide *pivots, const Strip *strip),
           (room, pivots, strip)) {
  const int lanes = strip->lanes, count = strip->rows * lanes;
  SIMD for (int64_t i = 0; i < lanes; i++) room[i] = pivots[i].real;
  if (lanes == 1)
    SIMD for (int64_t i = 1; i < count; i++) room[i] = pivots->real;
  else
    for (int i = lanes; i < count; i++) room[i] = room[i - lanes];
}

// An exponent far below 0 adds nothing that counts, and would be slow.
VECTORIZED(take_exponentials, (double *x, const double *pivots, int count), (x, pivots, count)) {
  SIMD for (int64_t i = 0; i < count; i++) x[i] = x[i] - pivots[i] > -700 ? x[i] - pivots[i] : -700;
  vector_math(MATH_exp, DTYPE_FLOAT64, x, NULL, count);
}

// `room` holds as many numbers: first their scales, and then the exponent.
VECTORIZED(take_powers, (double *x, double *room, int count, double p), (x, room, count, p)) {
  if (p == 3)
    SIMD for (int64_t i = 0; i < count; i++) x[i] = power_of_ratio(x[i], room[i], 3);
  else if (p == 4)
    SIMD for (int64_t i = 0; i < count; i++) x[i] = power_of_ratio(x[i], room[i], 4);
  else
    SIMD for (int64_t i = 0; i < count; i++) x[i] = x[i] == room[i] ? 1 : x[i] / room[i];
  if (p == 3 || p == 4) return;
  for (int i = 0; i < count; i++) room[i] = p;
  vector_math(MATH_pow, DTYPE_FLOAT64, x, room, count);
}

static void add_strip(const Args *args, const Bundle *bundle, const Strip *strip, Lanes *lanes) {
  const ReducePlan *plan = args->subject->plan;
  bool pairs = reduces_pairs(plan);
  Buffer buffers[2];
  Block inputs[2];
  for (int i = 0; i <= pairs; i++) {
    Block block = bundle_block(bundle, i == 0 ? LINE_INPUT : LINE_EXTRA, plan->dtype, strip->start);
    if (args->terms == TERMS_ELEMENTS) {
      inputs[i] = lanes_input(block, strip, &buffers[i]);
    } else {
      inputs[i] = packed(DTYPE_FLOAT64, &buffers[i], strip->lanes);
      convert_block(inputs[i], block, strip->rows, strip->lanes);
    }
  }
  double *x = buffers[0].float64, *other = buffers[1].float64;
  int count = strip->rows * strip->lanes;
  if (args->terms == TERMS_MAGNITUDES || args->terms == TERMS_POWERS)
    take_magnitudes(x, pairs ? other : NULL, count);
  if (args->terms >= TERMS_POWERS) spread_pivots(other, lanes->pivot, strip);
  if (args->terms == TERMS_POWERS) take_powers(x, other, count, plan->recipe.power);
  if (args->terms == TERMS_EXPONENTIALS) take_exponentials(x, other, count);
  lanes_add(lanes, &inputs[0], pairs ? &inputs[1] : NULL, strip);
}

// Whether the counts in the lanes, of `seen` elements, decide an `any` or an `all`.
static bool settles(const Subject *subject, const Lanes *lanes, int64_t seen) {
  int64_t count = 0, bound = (int64_t)subject->plan->recipe.bound;
  for (int i = 0; i < subject->bundling->lanes; i++) count += lanes->first[i].integer;
  return count >= bound || subject->each - (seen - count) < bound;
}

static void fold_part(const Args *args, int64_t part, Lanes *lanes) {
  const Subject *subject = args->subject;
  const ReducePlan *plan = subject->plan;
  int count = subject->results > 1 ? subject->results : subject->bundling->lanes;
  lanes_start(lanes, args->pass, dtype_is_float(plan->dtype), count);
  if (args->pass == PASS_DEVIATIONS || args->pass == PASS_POSITION || args->terms >= TERMS_POWERS)
    for (int i = 0; i < count; i++) lanes->pivot[i] = args->pivots[subject->results > 1 ? i : 0];

  // A part is a range of the bundles, or else a stretch of all their lines.
  int64_t bundles[2] = {0, subject->bundles}, positions[2] = {0, plan->lines.length};
  if (args->parts > 1) {
    int64_t *range = subject->bundles >= args->parts ? bundles : positions, size = range[1];
    for (int i = 0; i < 2; i++)
      range[i] = size / args->parts * (part + i) + least(part + i, size % args->parts);
  }
  bool may_settle = subject->results == 1 && plan->recipe.finish == FINISH_AT_LEAST;
  int64_t seen = 0, next_look = MOST_LANES * 16;
  for (int64_t index = bundles[0]; index < bundles[1] && !*args->settled; index++) {
    Bundle bundle = bundle_at(subject->bundling, subject->first + index);
    int capacity = args->terms == TERMS_ELEMENTS ? lanes_capacity(&bundle, LINE_INPUT, plan->dtype)
                                                 : (int)(BUFFER_BYTES / sizeof(double));
    if (reduces_pairs(plan))
      capacity = (int)least(capacity, lanes_capacity(&bundle, LINE_EXTRA, plan->dtype));
    for (Strip strip = {positions[0]};
         !*args->settled && strip_advance(&strip, &bundle, positions[1], capacity);) {
      add_strip(args, &bundle, &strip, lanes);
      seen += (int64_t)strip.rows * strip.lanes;
      if (!may_settle || seen < next_look) continue;
      next_look = 2 * seen;
      if (settles(subject, lanes, seen)) *args->settled = true;
    }
  }
  if (subject->results == 1) lanes_collapse(lanes, count);
}

static void fold_parts(const void *context, int64_t first, int64_t end) {
  const Args *args = context;
  int results = args->subject->results;
  Lanes lanes;
  for (int64_t part = first; part < end; part++) {
    fold_part(args, part, &lanes);
    memcpy(args->first + part * results, lanes.first, results * sizeof(Wide));
    memcpy(args->second + part * results, lanes.second, results * sizeof(Wide));
  }
}

static void fold_in_parts(Args *args, Lanes *lanes) {
  const Subject *subject = args->subject;
  Dtype dtype = subject->plan->dtype;
  int results = subject->results;
  Wide first[PARTIALS], second[PARTIALS];
  args->first = first, args->second = second;
  parallel_for(args->parts, (double)subject->each * results * (double)dtype_size(dtype), fold_parts,
               args);
  lanes_start(lanes, args->pass, dtype_is_float(dtype), results);
  for (int64_t part = 0; part < args->parts; part++)
    lanes_merge(lanes, first + part * results, second + part * results, results);
}

void run_pass(const Subject *subject, Pass pass, Terms terms, Lanes *lanes) {
  atomic_bool settled = false;
  Args args = {subject, pass, terms, lanes->pivot, 1, .settled = &settled};
  // Not `results`: a narrower last bundle is summed as the others are.
  int width = subject->plan->whole ? 1 : subject->bundling->lanes;
  if (subject->plan->whole || subject->bundling->count < MANY_BUNDLES)
    args.parts = least(subject->each * width / SMALLEST_PART, least(MOST_PARTS, PARTIALS / width));
  if (args.parts > 1)
    fold_in_parts(&args, lanes);
  else
    fold_part(&args, 0, lanes);
}
