// The steps of linear algebra that a backend does. The core builds larger factorizations from them
// and from products. The dtype is float32 or float64, every size is from 1 to INT32_MAX, and each
// step works in place on `batch` matrices. Only where a plan says so may a Matrix be transposed.
#pragma once

#include "core/plans/fault.h"
#include "core/plans/matmul.h"
#include "core/plans/shared.h"

enum { PANEL_COLUMNS = 32 }; // the most in a panel of LU or QR

// a = l·lᵀ, from and into the lower triangle. A backend declines a matrix that is too large.
typedef struct {
  Dtype dtype;
  int64_t batch, n;
  Matrix a;
} CholeskyPlan;

typedef struct {
  bool upper;
  bool unit;    // the diagonal is taken for ones
  bool checked; // a diagonal entry that is 0 or not finite is a fault
} TriangleForm;

// b = triangle⁻¹·b. Either may be transposed. A backend declines a triangle that is too large.
typedef struct {
  Dtype dtype;
  TriangleForm form;
  int64_t batch, n, columns;
  Matrix triangle, b;
} SubstitutionPlan;

static inline bool substitution_may_fault(const void *plan) {
  return ((const SubstitutionPlan *)plan)->form.checked;
}

// Gaussian elimination, with partial pivoting, of the panel that starts on the diagonal at `first`,
// a multiple of PANEL_COLUMNS. Whole rows of `a` are swapped: j with pivots[j], in turn.
typedef struct {
  Dtype dtype;
  int64_t batch, rows, columns, first, width;
  Matrix a;
  int32_t *pivots; // batch × columns
} LuPlan;

enum { DETERMINANT_SIGN, DETERMINANT_LOG, DETERMINANT_VALUE, DETERMINANT_PARTS };

// What follows from n×n factors, of which one is wanted. Factors that are not finite are a fault.
// With `order`, so is a singular matrix, whose bad pivots become NaN.
typedef struct {
  Dtype dtype;
  int64_t batch, n;
  Matrix lu;
  const int32_t *pivots;
  int64_t *order;    // batch × n: the row of the matrix, from 1, that each row of l·u is
  void *determinant; // DETERMINANT_PARTS × batch
} LuResultPlan;

// Householder reflections of a panel with rows ≥ width, whose upper triangle becomes r and whose
// rest becomes undefined. Their product is 1 − v·s⁻¹·vᵀ. All of v is written, and s's upper
// triangle.
typedef struct {
  Dtype dtype;
  int64_t batch, rows, width;
  Matrix a, v, s;
} QrPlan;

// A NaN or an infinity is a fault, and becomes 0.
typedef struct {
  Dtype dtype;
  int64_t batch, rows, columns;
  Matrix a;
} FinitePlan;

// Contiguous, finite n×n matrices. With `u`, a = u·diag(values)·vt, the values descend, and `a` is
// spoilt. Without, `vt` is `a`, whose upper triangle is read; a = vtᵀ·diag(values)·vt, and they
// ascend. A backend may decline the first kind, and either kind unless it `may_wait`.
typedef struct {
  Dtype dtype;
  bool may_wait;
  int64_t batch, n;
  void *a, *values, *u, *vt;
} SpectrumPlan;

// The number by which a fault names a matrix.
SHARED_FUNCTION int64_t matrix_number(int64_t index, int64_t batch) {
  return batch > 1 ? index + 1 : 0;
}
