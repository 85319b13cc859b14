// Reductions. Chunks are merged pairwise, so that rounding errors grow with the logarithm of a
// line's length.
#include "core/plans/reduce.h"
#include "cpu/operations.h"
#include "cpu/tiles.h"

typedef struct {
  Scalar value;
  int64_t position;
} Extreme;

typedef union {
  double sum;
  int64_t integer; // a sum or a product
  Scaled product;
  Extreme extreme;
  Moments moments;
  Squares squares;
  Powers powers;
} Partial;

typedef struct {
  const ReducePlan *plan;
  bool has_total; // of a whole reduction's tiles so far
  Partial total;
} Progress;

// Whether a later element replaces an earlier one as the extreme.
#define BEATS(recipe, later, earlier) \
  ((earlier) == (earlier) && !((recipe)->smallest ? (later) >= (earlier) : (later) <= (earlier)))

// `y` is NULL without pairs. Both functions leave in `x` what is to be folded.
static void make_real_terms(const Recipe *recipe, double *x, const double *y, int count) {
  if (recipe->term == TERM_NONZERO)
    for (int i = 0; i < count; i++) x[i] = x[i] != (y ? y[i] : 0);
  else if (y && recipe->fold == FOLD_SUM && recipe->term == TERM_PLAIN)
    for (int i = 0; i < count; i++) x[i] *= y[i];
  else if (y || recipe->term == TERM_MAGNITUDE)
    for (int i = 0; i < count; i++) x[i] = fabs(x[i] - (y ? y[i] : 0));
}

static void make_integer_terms(const Recipe *recipe, int64_t *x, const int64_t *y, int count) {
  if (recipe->term == TERM_NONZERO)
    for (int i = 0; i < count; i++) x[i] = x[i] != (y ? y[i] : 0);
  else if (y)
    for (int i = 0; i < count; i++) x[i] *= y[i];
}

static Moments fold_moments(const double *x, int count) {
  Moments moments = {0};
  for (int pass = 0; pass < 2 && count > 0; pass++) { // the first finds the mean
    moments = (Moments){pass == 0 ? x[0] : moments.pivot + moments.sum / count};
    for (int i = 0; i < count; i++) moments = moments_add(moments, x[i]);
  }
  return moments;
}

// The other scales are summed only if need be: a CPU is slow to underflow.
static Squares fold_squares(const double *x, int count) {
  double plain = 0;
  for (int i = 0; i < count; i++) plain += x[i] * x[i];
  if (squares_in_range(plain))
    return (Squares){plain, plain * SQUARES_SCALE * SQUARES_SCALE,
                     plain / SQUARES_SCALE / SQUARES_SCALE};
  Squares squares = {0};
  for (int i = 0; i < count; i++) squares = squares_merge(squares, squares_of(x[i]));
  return squares;
}

static Partial fold_reals(const Recipe *recipe, const double *x, int count, int64_t start) {
  Partial partial = {.moments = {0}}; // the largest member
  int best = 0;
  switch (recipe->fold) {
  case FOLD_SUM: partial.sum = sum_of_reals(x, count); break;
  case FOLD_PRODUCT:
    partial.product = (Scaled){1};
    for (int i = 0; i < count; i++) partial.product = scaled_merge(partial.product, (Scaled){x[i]});
    break;
  case FOLD_EXTREME:
    for (int i = 1; i < count; i++)
      if (BEATS(recipe, x[i], x[best])) best = i;
    partial.extreme = (Extreme){{.real = x[best]}, start + best};
    break;
  case FOLD_MOMENTS: partial.moments = fold_moments(x, count); break;
  case FOLD_SQUARES: partial.squares = fold_squares(x, count); break;
  case FOLD_POWERS:
    partial.powers = powers_of_nothing(recipe->power);
    for (int i = 0; i < count; i++)
      partial.powers = powers_merge(partial.powers, (Powers){fabs(x[i]), 1}, recipe->power);
    break;
  }
  return partial;
}

static Partial fold_integers(const Recipe *recipe, const int64_t *x, int count, int64_t start) {
  if (recipe->fold == FOLD_EXTREME) {
    int best = 0;
    for (int i = 1; i < count; i++)
      if (BEATS(recipe, x[i], x[best])) best = i;
    return (Partial){.extreme = {{.integer = x[best]}, start + best}};
  }
  int64_t total = recipe->fold == FOLD_PRODUCT;
  if (recipe->fold == FOLD_PRODUCT)
    for (int i = 0; i < count; i++) total *= x[i];
  else
    for (int i = 0; i < count; i++) total += x[i];
  return (Partial){.integer = total};
}

static Partial fold_chunk(const ReducePlan *plan, const Tile *tile, int line, int64_t start) {
  LineChunk x, y;
  int count = chunk_length(tile, start);
  bool pairs = reduces_pairs(plan);
  tile_load(tile, line, LINE_INPUT, plan->dtype, start, &x);
  if (pairs) tile_load(tile, line, LINE_EXTRA, plan->dtype, start, &y);
  if (dtype_is_float(plan->dtype)) {
    make_real_terms(&plan->recipe, x.real, pairs ? y.real : NULL, count);
    return fold_reals(&plan->recipe, x.real, count, start);
  }
  make_integer_terms(&plan->recipe, x.integer, pairs ? y.integer : NULL, count);
  return fold_integers(&plan->recipe, x.integer, count, start);
}

// `b` covers later elements than `a`.
static Partial merge(const ReducePlan *plan, Partial a, Partial b) {
  const Recipe *recipe = &plan->recipe;
  if (!dtype_is_float(plan->dtype)) {
    if (recipe->fold == FOLD_EXTREME)
      return BEATS(recipe, b.extreme.value.integer, a.extreme.value.integer) ? b : a;
    return (Partial){.integer =
                         recipe->fold == FOLD_SUM ? a.integer + b.integer : a.integer * b.integer};
  }
  switch (recipe->fold) {
  case FOLD_SUM: a.sum += b.sum; break;
  case FOLD_PRODUCT: a.product = scaled_merge(a.product, b.product); break;
  case FOLD_EXTREME: return BEATS(recipe, b.extreme.value.real, a.extreme.value.real) ? b : a;
  case FOLD_MOMENTS: a.moments = moments_merge(a.moments, b.moments); break;
  case FOLD_SQUARES: a.squares = squares_merge(a.squares, b.squares); break;
  case FOLD_POWERS: a.powers = powers_merge(a.powers, b.powers, recipe->power); break;
  }
  return a;
}

static void fold_chunks(const ReducePlan *plan, const Tile *tile, int64_t first, int64_t count,
                        Partial partials[TILE_LINES]) {
  if (count <= 1) {
    for (int line = 0; line < tile->count; line++)
      partials[line] = fold_chunk(plan, tile, line, first * LINE_CHUNK);
    return;
  }
  Partial later[TILE_LINES];
  fold_chunks(plan, tile, first, count / 2, partials);
  fold_chunks(plan, tile, first + count / 2, count - count / 2, later);
  for (int line = 0; line < tile->count; line++)
    partials[line] = merge(plan, partials[line], later[line]);
}

static double real_value(const Recipe *recipe, const Partial *partial) {
  switch (recipe->fold) {
  case FOLD_PRODUCT: return scaled_value(partial->product);
  case FOLD_EXTREME: return partial->extreme.value.real;
  case FOLD_MOMENTS: return moments_value(partial->moments);
  case FOLD_SQUARES: return squares_value(partial->squares);
  case FOLD_POWERS: return powers_value(partial->powers, recipe->power);
  default: return partial->sum;
  }
}

static void store(const ReducePlan *plan, void *element, const Partial *partial) {
  const Recipe *recipe = &plan->recipe;
  Scalar value = dtype_is_float(plan->dtype) ? scalar_from_real(real_value(recipe, partial))
                 : recipe->fold == FOLD_EXTREME
                     ? scalar_from_integer(partial->extreme.value.integer)
                     : scalar_from_integer(partial->integer);
  if (recipe->finish != FINISH_AS_IS)
    value = scalar_from_real(finish_value(recipe->finish, recipe->bound, value.real));
  scalar_store(plan->result_dtype, element, value);
}

static void reduce_tile(const Tile *tile, void *context) {
  Progress *progress = context;
  const ReducePlan *plan = progress->plan;
  Partial partials[TILE_LINES];
  fold_chunks(plan, tile, 0, (plan->lines.length + LINE_CHUNK - 1) / LINE_CHUNK, partials);
  for (int line = 0; line < tile->count; line++) {
    if (plan->whole) {
      progress->total =
          progress->has_total ? merge(plan, progress->total, partials[line]) : partials[line];
      progress->has_total = true;
      continue;
    }
    store(plan, tile_element(tile, line, LINE_RESULT, plan->result_dtype, 0), &partials[line]);
    if (plan->recipe.fold == FOLD_EXTREME)
      *(int64_t *)tile_element(tile, line, LINE_EXTRA, DTYPE_INT64, 0) =
          partials[line].extreme.position + 1;
  }
}

static Status reduce(const Launch *launch, const void *untyped) {
  (void)launch;
  const ReducePlan *plan = untyped;
  Progress progress = {plan};
  each_tile(&plan->lines, reduce_tile, &progress);
  if (plan->whole) store(plan, plan->lines.starts.data[LINE_RESULT], &progress.total);
  return STATUS_OK;
}

const Operation cpu_reduce = {reduce};
