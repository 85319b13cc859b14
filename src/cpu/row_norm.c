// Layer and RMS normalization on the CPU.
#include "core/plans/row_norm.h"

#include "cpu/operations.h"
#include "cpu/parallel.h"
#include "cpu/reals.h"
#include "cpu/vectors.h"

// Rows of doubles in the scratch. Each band of the input's rows has a set of its own.
typedef struct {
  double *weight_gradient, *bias_gradient, *x, *terms, *weight, *bias, *slope;
} Rows;
enum { ROWS_IN_SET = sizeof(Rows) / sizeof(double *) };

typedef struct {
  const RowNormPlan *plan;
  double *scratch;
} Args;

// It does not depend on the number of threads, and so neither do the sums over bands.
static int64_t band_count(const RowNormPlan *plan) {
  enum { MOST_BANDS = 32, FEWEST_ROWS = 32 };
  return least(MOST_BANDS, (plan->rows - 1) / FEWEST_ROWS + 1);
}

static Rows rows_of(const Args *args, int64_t band) {
  int64_t columns = args->plan->columns;
  double *first = args->scratch + band * ROWS_IN_SET * columns;
  return (Rows){first,
                first + columns,
                first + 2 * columns,
                first + 3 * columns,
                first + 4 * columns,
                first + 5 * columns,
                first + 6 * columns};
}

static double mean_of(const double *values, int64_t count) {
  return sum_of_reals(values, count) / (double)count;
}

static void forward(const RowNormPlan *plan, int64_t row, Rows rows) {
  int64_t columns = plan->columns;
  double *x = rows.x, mean = plan->centered ? mean_of(x, columns) : 0;
  SIMD for (int64_t i = 0; i < columns; i++) rows.terms[i] = (x[i] - mean) * (x[i] - mean);
  double inverse = INVERSE_DEVIATION(mean_of(rows.terms, columns), plan->epsilon);
  SIMD for (int64_t i = 0; i < columns; i++) x[i] =
      NORMALIZED(x[i], mean, inverse) * rows.weight[i] + rows.bias[i];
  store_reals((double[]){[NORM_MEAN] = mean, [NORM_INVERSE] = inverse}, compute_dtype(plan->dtype),
              plan->statistics, row * NORM_STATISTICS, NORM_STATISTICS);
}

static void backward(const RowNormPlan *plan, int64_t row, Rows rows) {
  int64_t columns = plan->columns;
  double *x = rows.x, *slope = rows.slope, saved[NORM_STATISTICS];
  load_reals(saved, compute_dtype(plan->dtype), plan->statistics, row * NORM_STATISTICS,
             NORM_STATISTICS);
  load_reals(slope, plan->dtype, plan->gradient, row * columns, columns);
  double mean = saved[NORM_MEAN], inverse = saved[NORM_INVERSE];
  SIMD for (int64_t i = 0; i < columns; i++) x[i] = NORMALIZED(x[i], mean, inverse);
  SIMD for (int64_t i = 0; i < columns; i++) rows.weight_gradient[i] += slope[i] * x[i];
  SIMD for (int64_t i = 0; i < columns; i++) rows.bias_gradient[i] += slope[i];
  SIMD for (int64_t i = 0; i < columns; i++) slope[i] *= rows.weight[i];
  SIMD for (int64_t i = 0; i < columns; i++) rows.terms[i] = slope[i] * x[i];
  double mean_slope = plan->centered ? mean_of(slope, columns) : 0,
         mean_product = mean_of(rows.terms, columns);
  SIMD for (int64_t i = 0; i < columns; i++) x[i] =
      NORM_GRADIENT(slope[i], x[i], inverse, mean_slope, mean_product);
}

VECTORIZED(run_bands, (const void *context, int64_t first, int64_t end), (context, first, end)) {
  const RowNormPlan *plan = ((const Args *)context)->plan;
  int64_t columns = plan->columns, bands = band_count(plan);
  for (int64_t band = first; band < end; band++) {
    Rows rows = rows_of(context, band);
    load_reals_or(1, rows.weight, plan->parameter_dtype, plan->weight, 0, columns);
    load_reals_or(0, rows.bias, plan->parameter_dtype, plan->bias, 0, columns);
    SIMD for (int64_t i = 0; i < columns; i++) rows.weight_gradient[i] = rows.bias_gradient[i] = 0;
    for (int64_t row = plan->rows * band / bands; row < plan->rows * (band + 1) / bands; row++) {
      load_reals(rows.x, plan->dtype, plan->input, row * columns, columns);
      if (plan->gradient)
        backward(plan, row, rows);
      else
        forward(plan, row, rows);
      store_reals(rows.x, plan->dtype, plan->result, row * columns, columns);
    }
  }
}

static Status prepare(const Device *device, const void *untyped, Preparation *preparation) {
  (void)device;
  const RowNormPlan *plan = untyped;
  if (row_norm_has_neighbours(plan)) return STATUS_DECLINED;
  preparation->scratch_bytes = band_count(plan) * ROWS_IN_SET * plan->columns * sizeof(double);
  return STATUS_OK;
}

static Status row_norm(const Launch *launch, const void *untyped) {
  const RowNormPlan *plan = untyped;
  int64_t columns = plan->columns;
  Args args = {plan, launch->scratch};
  parallel_for(band_count(plan), 16.0 * (double)(plan->rows * columns), run_bands, &args);
  if (!plan->weight_gradient) return STATUS_OK;
  Rows total = rows_of(&args, 0);
  for (int64_t band = 1; band < band_count(plan); band++) {
    Rows part = rows_of(&args, band);
    SIMD for (int64_t i = 0; i < columns; i++) total.weight_gradient[i] += part.weight_gradient[i];
    SIMD for (int64_t i = 0; i < columns; i++) total.bias_gradient[i] += part.bias_gradient[i];
  }
  store_reals(total.weight_gradient, compute_dtype(plan->dtype), plan->weight_gradient, 0, columns);
  store_reals(total.bias_gradient, compute_dtype(plan->dtype), plan->bias_gradient, 0, columns);
  return STATUS_OK;
}

const Operation cpu_row_norm = {row_norm, prepare};
