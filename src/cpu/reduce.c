// Reductions, as one or two passes in plain doubles. Where those leave the range of a double, the
// line is folded again with the care of core/plans/folds.h.
#include "cpu/extremes.h"
#include "cpu/operations.h"
#include "cpu/parallel.h"
#include "cpu/passes.h"
#include "cpu/vectors.h"

enum { SHORTEST_ALONE = 64, SHORTEST_PACKED_ALONE = 128, CHUNK = 256, FEWEST_ABREAST = 16 };

// Visits in order the elements of one result, or their pairs' differences, until `visit` says no.
static void each_element(const Subject *subject, int result, bool (*visit)(double x, void *state),
                         void *state) {
  const ReducePlan *plan = subject->plan;
  for (int64_t index = 0; index < subject->bundles; index++) {
    Bundle bundle = bundle_at(subject->bundling, subject->first + index);
    for (int line = result; line < (plan->whole ? bundle.lanes : result + 1); line++) {
      for (int64_t start = 0; start < plan->lines.length; start += CHUNK) {
        double x[2][CHUNK];
        int count = (int)least(CHUNK, plan->lines.length - start);
        for (int i = 0; i <= reduces_pairs(plan); i++) {
          Block lines = bundle_block(&bundle, i == 0 ? LINE_INPUT : LINE_EXTRA, plan->dtype, start);
          convert_elements(DTYPE_FLOAT64, x[i], 1, plan->dtype, block_element(&lines, 0, line),
                           lines.row_stride, count);
        }
        for (int i = 0; i < count; i++)
          if (!visit(reduces_pairs(plan) ? x[0][i] - x[1][i] : x[0][i], state)) return;
      }
    }
  }
}

static bool multiply(double x, void *product) {
  *(Scaled *)product = scaled_merge(*(Scaled *)product, (Scaled){x});
  return true;
}

static void find_products(const Subject *subject, Lanes *lanes) {
  run_pass(subject, PASS_PRODUCT, TERMS_ELEMENTS, lanes);
  for (int i = 0; i < subject->results && lanes->is_real; i++) {
    if (isnormal(lanes->first[i].real)) continue;
    Scaled product = {1};
    each_element(subject, i, multiply, &product);
    lanes->first[i].real = scaled_value(product);
  }
}

static bool add_square(double x, void *squares) {
  *(Squares *)squares = squares_merge(*(Squares *)squares, squares_of(x));
  return true;
}

static void find_lengths(const Subject *subject, Lanes *lanes) {
  run_pass(subject, reduces_pairs(subject->plan) ? PASS_DISTANCE : PASS_SQUARES, TERMS_ELEMENTS,
           lanes);
  for (int i = 0; i < subject->results; i++) {
    double plain = lanes->first[i].real;
    if (squares_in_range(plain) || subject->plan->dtype != DTYPE_FLOAT64) {
      lanes->first[i].real = sqrt(plain);
      continue;
    }
    Squares squares = {0};
    each_element(subject, i, add_square, &squares);
    lanes->first[i].real = squares_value(squares);
  }
}

static bool take_first(double x, void *pivot) {
  *(double *)pivot = x;
  return false;
}

static void find_spreads(const Subject *subject, Lanes *lanes) {
  run_pass(subject, PASS_SUM, TERMS_ELEMENTS, lanes);
  for (int i = 0; i < subject->results; i++) {
    lanes->pivot[i].real = lanes->first[i].real / (double)subject->each;
    if (!isfinite(lanes->pivot[i].real))
      each_element(subject, i, take_first, &lanes->pivot[i].real);
  }
  run_pass(subject, PASS_DEVIATIONS, TERMS_ELEMENTS, lanes);
  for (int i = 0; i < subject->results; i++)
    lanes->first[i].real =
        moments_value((Moments){0, lanes->first[i].real, lanes->second[i].real, subject->each});
}

static void find_norms(const Subject *subject, Lanes *lanes) {
  double p = subject->plan->recipe.power;
  run_pass(subject, p > 0 ? PASS_LARGEST : PASS_SMALLEST, TERMS_MAGNITUDES, lanes);
  for (int i = 0; i < subject->results; i++)
    lanes->pivot[i].real = subject->each > 0 ? lanes->first[i].real : powers_of_nothing(p).scale;
  if (!isinf(p)) run_pass(subject, PASS_SUM, TERMS_POWERS, lanes);
  for (int i = 0; i < subject->results; i++)
    lanes->first[i].real = powers_value((Powers){lanes->pivot[i].real, lanes->first[i].real}, p);
}

typedef struct {
  double largest, rest;
} Exponentials;

static bool add_lesser_term(double x, void *state) {
  Exponentials *sum = state;
  if (x < sum->largest) sum->rest += exp(x - sum->largest);
  return true;
}

static void find_log_sums(const Subject *subject, Lanes *lanes) {
  run_pass(subject, PASS_LARGEST, TERMS_ELEMENTS, lanes);
  for (int i = 0; i < subject->results; i++)
    lanes->pivot[i].real = subject->each > 0 ? lanes->first[i].real : -INFINITY;
  run_pass(subject, PASS_SUM, TERMS_EXPONENTIALS, lanes);
  for (int i = 0; i < subject->results; i++) {
    Exponentials sum = {lanes->pivot[i].real};
    // The largest element's 1 swamps small terms, which may be all that the result consists of.
    if (lanes->first[i].real < 1.125 && fabs(sum.largest) < 0.125)
      each_element(subject, i, add_lesser_term, &sum);
    else if (isfinite(sum.largest))
      sum.rest = lanes->first[i].real - 1;
    lanes->first[i].real = sum.largest + log1p(sum.rest);
  }
}

static bool match_extreme(double x, void *extreme) {
  if (x != *(double *)extreme && !isnan(x)) return true;
  return take_first(x, extreme);
}

static void store(const Subject *subject, int operand, Dtype dtype, bool is_real, Wide *values) {
  Bundle bundle = bundle_at(subject->bundling, subject->first);
  convert_block(bundle_block(&bundle, operand, dtype, 0),
                packed(is_real ? DTYPE_FLOAT64 : DTYPE_INT64, values, 0), 1, subject->results);
}

static void find_extremes(const Subject *subject, Lanes *lanes) {
  const ReducePlan *plan = subject->plan;
  Pass pass = plan->recipe.smallest ? PASS_SMALLEST : PASS_LARGEST;
  run_pass(subject, pass, TERMS_ELEMENTS, lanes);
  if (plan->lines.starts.data[LINE_EXTRA]) {
    for (int i = 0; i < subject->results; i++) lanes->pivot[i] = lanes->first[i];
    run_pass(subject, PASS_POSITION, TERMS_ELEMENTS, lanes);
    for (int i = 0; i < subject->results; i++) lanes->first[i].integer++;
    store(subject, LINE_EXTRA, DTYPE_INT64, false, lanes->first);
    for (int i = 0; i < subject->results; i++) lanes->first[i] = lanes->pivot[i];
    lanes->pass = pass;
  }
  // Only zeros and NaNs can be equal without being the same.
  for (int i = 0; i < subject->results && lanes->is_real; i++)
    if (!(fabs(lanes->first[i].real) > 0))
      each_element(subject, i, match_extreme, &lanes->first[i].real);
}

static void find_sums(const Subject *subject, Lanes *lanes) {
  Term term = subject->plan->recipe.term;
  bool pairs = reduces_pairs(subject->plan);
  Pass pass = term == TERM_NONZERO          ? (pairs ? PASS_UNEQUAL : PASS_NONZERO)
              : term == TERM_PLAIN && pairs ? PASS_DOT
                                            : PASS_SUM;
  run_pass(subject, pass, term == TERM_MAGNITUDE ? TERMS_MAGNITUDES : TERMS_ELEMENTS, lanes);
}

#define FINISH_IF(known)         \
  if (recipe->finish == (known)) \
  SIMD for (int i = 0; i < count; i++) values[i].real = finish_value(known, bound, values[i].real)
VECTORIZED(finish_all, (const Recipe *recipe, bool is_real, Wide *values, int count),
           (recipe, is_real, values, count)) {
  const double bound = recipe->bound;
  if (!is_real) SIMD for (int i = 0; i < count; i++) values[i].real = (double)values[i].integer;
  FINISH_IF(FINISH_QUOTIENT);
  FINISH_IF(FINISH_ROOT_OF_QUOTIENT);
  FINISH_IF(FINISH_AT_LEAST);
  FINISH_IF(FINISH_SHRINKAGE);
}

static void reduce_subject(const Subject *subject) {
  static void (*const find[])(const Subject *, Lanes *) = {[FOLD_SUM] = find_sums,
                                                           [FOLD_PRODUCT] = find_products,
                                                           [FOLD_EXTREME] = find_extremes,
                                                           [FOLD_MOMENTS] = find_spreads,
                                                           [FOLD_SQUARES] = find_lengths,
                                                           [FOLD_POWERS] = find_norms,
                                                           [FOLD_EXPONENTIALS] = find_log_sums};
  const Recipe *recipe = &subject->plan->recipe;
  Lanes lanes;
  find[recipe->fold](subject, &lanes);
  bool is_real = gives_reals(&lanes), finishes = recipe->finish != FINISH_AS_IS;
  if (finishes) finish_all(recipe, is_real, lanes.first, subject->results);
  store(subject, LINE_RESULT, subject->plan->result_dtype, is_real || finishes, lanes.first);
}

static void reduce_bundles(const void *context, int64_t first, int64_t end) {
  Subject subject = *(const Subject *)context;
  for (subject.first = first; subject.first < end; subject.first++) {
    subject.results = bundle_at(subject.bundling, subject.first).lanes;
    reduce_subject(&subject);
  }
}

// Whether no pass has to pack or transform the elements first.
static bool reads_in_place(const ReducePlan *plan) {
  const Recipe *recipe = &plan->recipe;
  bool pairs = reduces_pairs(plan);
  return dtype_size(plan->dtype) != 2 && plan->lines.step[LINE_INPUT] == 1 &&
         (!pairs || plan->lines.step[LINE_EXTRA] == 1) && recipe->term != TERM_MAGNITUDE &&
         recipe->fold < FOLD_POWERS;
}

// Whether extremes are sought a line at a time. A few lines would not fill a vector side by side.
static bool searches_along(const ReducePlan *plan, const Bundling *bundling) {
  const Lines *lines = &plan->lines;
  bool are_few = lines->starts.count < FEWEST_ABREAST && lines->step[LINE_INPUT] == 1;
  return plan->recipe.fold == FOLD_EXTREME && (!plan->whole || lines->starts.count == 1) &&
         (bundling->alone || are_few);
}

static Status reduce(const Launch *launch, const void *untyped) {
  (void)launch;
  const ReducePlan *plan = untyped;
  const Lines *lines = &plan->lines;
  bool in_place = reads_in_place(plan);
  Bundling bundling =
      bundling_of(lines, in_place ? SHORTEST_ALONE : SHORTEST_PACKED_ALONE, in_place);
  int64_t elements = lines->starts.count * lines->length;
  if (searches_along(plan, &bundling)) {
    find_extremes_along(plan);
    return STATUS_OK;
  }
  if (plan->whole) {
    reduce_subject(&(Subject){plan, &bundling, 0, bundling.count, 1, elements});
    return STATUS_OK;
  }
  double cost =
      bundling.count < MANY_BUNDLES ? 0 : (double)elements * (double)dtype_size(plan->dtype);
  parallel_for(bundling.count, cost, reduce_bundles,
               &(Subject){plan, &bundling, 0, 1, 1, lines->length});
  return STATUS_OK;
}

const Operation cpu_reduce = {reduce};
