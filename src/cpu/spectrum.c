// Eigenvalues and singular values by LAPACK's divide and conquer, on one thread for each matrix.
#include <limits.h>
#include <math.h>

#include "cpu/lapack.h"
#include "cpu/operations.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

static void check_entries(const Launch *launch, const void *untyped, int64_t index, void *room) {
  const FinitePlan *plan = untyped;
  bool finite = true;
  for (int64_t i = 0; i < plan->rows; i++) {
    void *row = entry_at(&plan->a, plan->dtype, index, i, 0);
    for (int64_t j = 0; j < plan->columns; j++) {
      if (isfinite(real_at(plan->dtype, row, j))) continue;
      set_real(plan->dtype, row, j, 0);
      finite = false;
    }
  }
  if (!finite) report_matrix(launch->fault, FAULT_NOT_FINITE, index, plan->batch);
}

static Status prepare_finite(const Device *device, const void *untyped, Preparation *preparation) {
  const FinitePlan *plan = untyped;
  return prepare_pieces(preparation, plan->batch, 8 * (double)(plan->rows * plan->columns), 0);
}

// The least that LAPACK documents, and room for its blocks of up to 64 columns.
static int64_t work_count(const SpectrumPlan *plan) {
  const int64_t block = 64;
  return ((plan->u ? 4 : 2) * plan->n + 8 + 2 * block) * plan->n + (block + 1) * block;
}

static int64_t integer_count(const SpectrumPlan *plan) { return 8 * plan->n; }

// To LAPACK the matrix is aᵀ, whose u and vt are in memory what a's vt and u are here.
static void decompose(const Launch *launch, const void *untyped, int64_t index, void *room) {
  const SpectrumPlan *plan = untyped;
  const Lapack *lapack = lapack_for(plan->dtype);
  size_t size = dtype_size(plan->dtype), before = index * plan->n * plan->n * size;
  int n = (int)plan->n, reals = (int)work_count(plan), info = 0;
  char *a = (char *)plan->a + before, *values = (char *)plan->values + index * n * size;
  int *integers = (int *)((char *)room + reals * size);
  if (plan->u)
    lapack->gesdd("S", &n, &n, a, &n, values, (char *)plan->vt + before, &n,
                  (char *)plan->u + before, &n, room, &reals, integers, &info, 1);
  else
    lapack->syevd("V", "L", &n, a, &n, values, room, &reals, integers,
                  &(int){(int)integer_count(plan)}, &info, 1, 1);
  if (info) report_matrix(launch->fault, FAULT_UNCONVERGED, index, plan->batch);
}

static Status prepare_spectrum(const Device *device, const void *untyped,
                               Preparation *preparation) {
  const SpectrumPlan *plan = untyped;
  if (plan->n > USHRT_MAX || work_count(plan) > INT_MAX)
    return INVALID("the matrix is too large for LAPACK, which counts its workspace in 32 bits");
  double n = (double)plan->n;
  return prepare_pieces(preparation, plan->batch, (8 * n + 1000) * n * n,
                        work_count(plan) * dtype_size(plan->dtype) +
                            integer_count(plan) * sizeof(int));
}

CPU_PIECEWISE(finite, check_entries, any_plan);
CPU_PIECEWISE(spectrum, decompose, any_plan);
