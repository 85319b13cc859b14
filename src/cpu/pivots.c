// What follows from LU factors: the order of the rows, the determinant, and whether it is singular.
#include "core/plans/pivots.h"

#include "cpu/convert.h"
#include "cpu/lapack.h"
#include "cpu/operations.h"

static double entry(const LuResultPlan *plan, const void *lu, int64_t row, int64_t column) {
  return real_at(plan->dtype, lu, row * plan->lu.leading + column);
}

static void write_order(const LuResultPlan *plan, int64_t index) {
  int64_t *order = plan->order + index * plan->n;
  for (int64_t j = 0; j < plan->n; j++) order[j] = j + 1;
  for (int64_t j = 0; j < plan->n; j++) swap(&order[j], &order[plan->pivots[index * plan->n + j]]);
}

static void write_determinant(const LuResultPlan *plan, int64_t index, const void *lu) {
  WideProduct product = {1};
  for (int64_t j = 0; j < plan->n; j++) {
    double pivot = entry(plan, lu, j, j);
    product = wide_multiply(product, plan->pivots[index * plan->n + j] == j ? pivot : -pivot);
  }
  for (int part = 0; part < DETERMINANT_PARTS; part++)
    set_real(plan->dtype, plan->determinant, part * plan->batch + index,
             determinant_part(product, part));
}

static bool is_noise(const LuResultPlan *plan, const void *lu, int64_t k, double *room) {
  double *x = room, *y = room + plan->n, variance = 0;
  x[k] = y[k] = 1;
  for (int64_t j = k - 1; j >= 0; j--) {
    double sums[NULL_SUMS] = {0};
    for (int64_t m = j + 1; m <= k; m++)
      add_null_terms(sums, entry(plan, lu, j, m) * x[m], entry(plan, lu, m, j) * y[m]);
    x[j] = -sums[OF_X] / entry(plan, lu, j, j), y[j] = -sums[OF_Y];
    variance += step_variance(sums);
  }
  return pivot_is_noise(plan, entry(plan, lu, k, k), variance);
}

static FaultKind find_fault(const LuResultPlan *plan, const void *lu, double *room) {
  enum { TOGETHER = 16 }; // columns of u, which share their cache lines
  float most_doubt = 0;
  int64_t suspect = 0;
  for (int64_t first = 0; first < plan->n; first += TOGETHER) {
    int64_t end = least(first + TOGETHER, plan->n);
    double cancelled[TOGETHER] = {0};
    for (int64_t j = 0; j < end; j++)
      for (int64_t k = j < first ? first : j + 1; k < end; k++)
        cancelled[k - first] += fabs(entry(plan, lu, k, j) * entry(plan, lu, j, k));
    for (int64_t k = first; k < end; k++) {
      double pivot = entry(plan, lu, k, k);
      FaultKind kind =
          isfinite(cancelled[k - first]) ? pivot_fault(plan->dtype, pivot) : FAULT_NOT_FINITE;
      if (kind == FAULT_NOT_FINITE || (kind && plan->order)) return kind;
      float doubt = plan->order ? pivot_doubt(plan, pivot, cancelled[k - first]) : 0;
      if (doubt > most_doubt) most_doubt = doubt, suspect = k;
    }
  }
  return most_doubt > 0 && is_noise(plan, lu, suspect, room) ? FAULT_SINGULAR : FAULT_NONE;
}

static void examine_lu(const Launch *launch, const void *untyped, int64_t index, void *room) {
  const LuResultPlan *plan = untyped;
  const void *lu = entry_at(&plan->lu, plan->dtype, index, 0, 0);
  report_matrix(launch->fault, find_fault(plan, lu, room), index, plan->batch);
  if (plan->order)
    write_order(plan, index);
  else
    write_determinant(plan, index, lu);
}

static Status prepare_lu_result(const Device *device, const void *untyped,
                                Preparation *preparation) {
  (void)device;
  const LuResultPlan *plan = untyped;
  return prepare_pieces(preparation, plan->batch, 8 * (double)(plan->n * plan->n),
                        2 * plan->n * sizeof(double));
}

CPU_PIECEWISE(lu_result, examine_lu, any_plan);
