// Cross-entropy and its gradient on the CPU.
#include "core/plans/cross_entropy.h"

#include <float.h>

#include "cpu/operations.h"
#include "cpu/parallel.h"
#include "cpu/reals.h"
#include "cpu/vector_math.h"
#include "cpu/vectors.h"

static double saved(const CrossEntropyPlan *plan, int statistic, int64_t row) {
  return load_real(compute_dtype(plan->dtype), plan->statistics, statistic * plan->rows + row);
}

static void save(const CrossEntropyPlan *plan, int statistic, int64_t row, double value) {
  store_real(value, compute_dtype(plan->dtype), plan->statistics, statistic * plan->rows + row);
}

static void load_weights(const CrossEntropyPlan *plan, double *weights, int64_t start, int count) {
  load_reals_or(1, weights, compute_dtype(plan->dtype), plan->weight, start, count);
}

static void measure_row(const CrossEntropyPlan *plan, int64_t row, int64_t target,
                        double statistics[ROW_STATISTICS]) {
  double spread = plan->smoothing / (double)plan->classes,
         logit = load_real(plan->dtype, plan->logits, row * plan->classes + target);
  // Finite, so that a run of -∞ adds 0 and not NaN.
  double largest = -DBL_MAX, sum = 0, weights = 0, excess = 0, share;
  for (int64_t start = 0; start < plan->classes; start += RUN_LENGTH) {
    double x[RUN_LENGTH], terms[RUN_LENGTH], before = largest;
    int count = run_length(start, plan->classes);
    load_reals(x, plan->dtype, plan->logits, row * plan->classes + start, count);
#pragma omp simd reduction(max : largest)
    for (int i = 0; i < count; i++) largest = x[i] > largest ? x[i] : largest;
    SIMD for (int i = 0; i < count; i++) terms[i] = x[i] - largest;
    vector_math(MATH_exp, DTYPE_FLOAT64, terms, NULL, count);
    if (target >= start && target < start + count) terms[target - start] = 0;
    sum = sum * exp(before - largest) + sum_of_reals(terms, count);
    if (spread == 0) continue;
    load_weights(plan, terms, start, count);
    weights += sum_of_reals(terms, count);
    SIMD for (int i = 0; i < count; i++) terms[i] *= x[i] - logit;
    excess += sum_of_reals(terms, count);
  }
  load_weights(plan, &share, target, 1);
  double log_sum = ENTROPY_LOG_SUM(sum, logit, largest),
         mass = ENTROPY_MASS(1 - plan->smoothing, share, spread, weights);
  statistics[ROW_LARGEST] = largest;
  statistics[ROW_LOG_SUM] = log_sum;
  statistics[ROW_SHARE] = share;
  statistics[ROW_MASS] = mass;
  statistics[ROW_LOSS] = ENTROPY_LOSS(mass, logit, largest, log_sum, spread, excess);
}

VECTORIZED(measure_rows, (const void *plan, int64_t first, int64_t end), (plan, first, end)) {
  for (int64_t row = first; row < end; row++) {
    double statistics[ROW_STATISTICS] = {0};
    int64_t target = class_of(plan, row);
    if (is_counted(plan, target)) measure_row(plan, row, target - 1, statistics);
    for (int i = 0; i < ROW_STATISTICS; i++) save(plan, i, row, statistics[i]);
  }
}

static void average_rows(const CrossEntropyPlan *plan, Fault *fault) {
  double losses = 0, shares = 0;
  for (int64_t row = 0; row < plan->rows; row++) {
    int64_t target = class_of(plan, row);
    if (!is_counted(plan, target) && !is_ignored(plan, target) && !fault->raised)
      *fault = (Fault){target, plan->classes, FAULT_CLASS};
    losses += saved(plan, ROW_LOSS, row);
    shares += saved(plan, ROW_SHARE, row);
  }
  save(plan, ROW_STATISTICS, 0, shares);
  store_real(losses / shares, compute_dtype(plan->dtype), plan->result, 0);
}

VECTORIZED(differentiate_rows, (const void *untyped, int64_t first, int64_t end),
           (untyped, first, end)) {
  const CrossEntropyPlan *plan = untyped;
  double scale = load_real(compute_dtype(plan->dtype), plan->gradient, 0) /
                 saved(plan, ROW_STATISTICS, 0),
         kept = 1 - plan->smoothing, spread = plan->smoothing / (double)plan->classes;
  for (int64_t row = first; row < end; row++) {
    int64_t target = class_of(plan, row);
    bool counted = is_counted(plan, target);
    double largest = saved(plan, ROW_LARGEST, row), log_sum = saved(plan, ROW_LOG_SUM, row),
           share = saved(plan, ROW_SHARE, row), mass = saved(plan, ROW_MASS, row);
    for (int64_t start = 0; start < plan->classes; start += RUN_LENGTH) {
      double x[RUN_LENGTH], weights[RUN_LENGTH];
      int count = run_length(start, plan->classes);
      load_reals(x, plan->dtype, plan->logits, row * plan->classes + start, count);
      load_weights(plan, weights, start, count);
      SIMD for (int i = 0; i < count; i++) x[i] = ENTROPY_LOG_PROBABILITY(x[i], largest, log_sum);
      vector_math(MATH_exp, DTYPE_FLOAT64, x, NULL, count);
      SIMD for (int i = 0; i < count; i++) {
        double wanted = ENTROPY_MASS(kept, start + i + 1 == target ? share : 0, spread, weights[i]);
        x[i] = counted ? scale * ENTROPY_SLOPE(mass, x[i], wanted) : 0;
      }
      store_reals(x, plan->dtype, plan->result, row * plan->classes + start, count);
    }
  }
}

static Status cross_entropy(const Launch *launch, const void *untyped) {
  const CrossEntropyPlan *plan = untyped;
  parallel_for(plan->rows, 32.0 * (double)(plan->rows * plan->classes),
               plan->gradient ? differentiate_rows : measure_rows, plan);
  if (!plan->gradient) average_rows(plan, launch->fault);
  return STATUS_OK;
}

const Operation cpu_cross_entropy = {cross_entropy, .may_fault = cross_entropy_may_fault};
