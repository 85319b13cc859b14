// The steps of the Cholesky, LU and QR factorizations, and substitution. LAPACK runs on one thread,
// so it gets only small parts: the products between them use all the cores.
#include <string.h>

#include "core/plans/pivots.h"
#include "cpu/convert.h"
#include "cpu/lapack.h"
#include "cpu/operations.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

enum { LARGEST_TRIANGLE = 128, COLUMNS_IN_A_PIECE = 256 };

static int64_t pieces(int64_t size, int64_t piece) { return (size + piece - 1) / piece; }

static double cost_of(int64_t rows, int64_t columns, int64_t depth) {
  return (double)rows * (double)columns * (double)depth;
}

static void factor_cholesky(const Launch *launch, const void *untyped, int64_t index, void *room) {
  const CholeskyPlan *plan = untyped;
  int n = (int)plan->n, leading = (int)plan->a.leading, info = 0;
  void *a = entry_at(&plan->a, plan->dtype, index, 0, 0);
  lapack_for(plan->dtype)->potrf("U", &n, a, &leading, &info, 1);
  // OpenBLAS stops at a negative pivot, and leaves it there, but it passes over a NaN.
  FaultKind kind = FAULT_NONE;
  for (int64_t j = 0; j < n && !kind; j++)
    kind = cholesky_pivot_fault(real_at(plan->dtype, a, j * leading + j));
  report_matrix(launch->fault, info && !kind ? FAULT_INDEFINITE : kind, index, plan->batch);
}

static Status prepare_cholesky(const Device *device, const void *untyped,
                               Preparation *preparation) {
  const CholeskyPlan *plan = untyped;
  if (plan->n > LARGEST_TRIANGLE) return STATUS_DECLINED;
  return prepare_pieces(preparation, plan->batch, cost_of(plan->n, plan->n, plan->n), 0);
}

static void substitute(const Launch *launch, const void *untyped, int64_t piece, void *room) {
  const SubstitutionPlan *plan = untyped;
  const Matrix *triangle = &plan->triangle, *b = &plan->b;
  int64_t across = pieces(plan->columns, COLUMNS_IN_A_PIECE), index = piece / across,
          first = piece % across * COLUMNS_IN_A_PIECE;
  const void *entries = entry_at(triangle, plan->dtype, index, 0, 0);
  for (int64_t j = 0; plan->form.checked && first == 0 && j < plan->n; j++) {
    double pivot = real_at(plan->dtype, entries, j * triangle->leading + j);
    report_matrix(launch->fault, pivot_fault(plan->dtype, pivot), index, plan->batch);
  }
  // To LAPACK a row-major b is bᵀ, which is divided on the right by the triangle's transpose.
  int n = (int)plan->n, columns = (int)least(COLUMNS_IN_A_PIECE, plan->columns - first);
  const Lapack *lapack = lapack_for(plan->dtype);
  lapack->trsm(b->transposed ? "L" : "R", plan->form.upper == triangle->transposed ? "U" : "L",
               b->transposed == triangle->transposed ? "N" : "T", plan->form.unit ? "U" : "N",
               b->transposed ? &n : &columns, b->transposed ? &columns : &n, lapack->one, entries,
               &(int){(int)triangle->leading}, entry_at(b, plan->dtype, index, 0, first),
               &(int){(int)b->leading}, 1, 1, 1, 1);
}

static Status prepare_substitution(const Device *device, const void *untyped,
                                   Preparation *preparation) {
  const SubstitutionPlan *plan = untyped;
  if (plan->n > LARGEST_TRIANGLE) return STATUS_DECLINED;
  return prepare_pieces(preparation, plan->batch * pieces(plan->columns, COLUMNS_IN_A_PIECE),
                        cost_of(plan->n, plan->n, least(plan->columns, COLUMNS_IN_A_PIECE)), 0);
}

static Block by_rows(const Matrix *matrix, Dtype dtype, int64_t index, int64_t corner) {
  return (Block){dtype, entry_at(matrix, dtype, index, corner, corner), matrix->leading, 1};
}

static void swap_bytes(char *first, char *second, size_t count) {
  char held[1024];
  for (size_t done = 0; done < count; done += sizeof held) {
    size_t length = count - done < sizeof held ? count - done : sizeof held;
    memcpy(held, first + done, length);
    memcpy(first + done, second + done, length);
    memcpy(second + done, held, length);
  }
}

static void factor_lu(const Launch *launch, const void *untyped, int64_t index, void *room) {
  const LuPlan *plan = untyped;
  Dtype dtype = plan->dtype;
  int rows = (int)(plan->rows - plan->first), width = (int)plan->width, info = 0;
  int32_t *pivots = plan->pivots + index * plan->columns;
  Block panel = by_rows(&plan->a, dtype, index, plan->first), packed_panel = {dtype, room, 1, rows};
  convert_block(packed_panel, panel, rows, width);
  lapack_for(dtype)->getrf(&rows, &width, room, &rows, pivots + plan->first, &info);
  for (int64_t j = plan->first; j < plan->first + width; j++) {
    pivots[j] += (int32_t)plan->first - 1;
    if (pivots[j] != j)
      swap_bytes(entry_at(&plan->a, dtype, index, j, 0),
                 entry_at(&plan->a, dtype, index, pivots[j], 0), plan->columns * dtype_size(dtype));
  }
  convert_block(panel, packed_panel, rows, width);
}

static Status prepare_lu(const Device *device, const void *untyped, Preparation *preparation) {
  const LuPlan *plan = untyped;
  int64_t rows = plan->rows - plan->first;
  return prepare_pieces(preparation, plan->batch, cost_of(rows, plan->width, plan->width),
                        rows * plan->width * dtype_size(plan->dtype));
}

static void factor_qr(const Launch *launch, const void *untyped, int64_t index, void *room) {
  const QrPlan *plan = untyped;
  Dtype dtype = plan->dtype;
  const Lapack *lapack = lapack_for(dtype);
  int rows = (int)plan->rows, width = (int)plan->width, info = 0;
  double tau[PANEL_COLUMNS], work[PANEL_COLUMNS]; // of either dtype
  Block panel = by_rows(&plan->a, dtype, index, 0), packed_panel = {dtype, room, 1, rows};
  convert_block(packed_panel, panel, rows, width);
  lapack->geqr2(&rows, &width, room, &rows, tau, work, &info);
  convert_block(panel, packed_panel, width, width);
  // Where LAPACK leaves a column as it is, tau and all under the diagonal are 0.
  for (int64_t j = 0; j < width; j++)
    for (int64_t i = 0; i <= j; i++)
      set_real(dtype, room, j * rows + i, i == j && real_at(dtype, tau, j) != 0);
  convert_block(by_rows(&plan->v, dtype, index, 0), packed_panel, rows, width);
  void *s = entry_at(&plan->s, dtype, index, 0, 0);
  lapack->syrk("L", "T", &width, &rows, lapack->one, room, &rows, lapack->zero, s,
               &(int){(int)plan->s.leading}, 1, 1);
  for (int64_t j = 0; j < width; j++) {
    double scale = real_at(dtype, tau, j);
    set_real(dtype, s, j * plan->s.leading + j, scale == 0 ? 1 : 1 / scale);
  }
}

static Status prepare_qr(const Device *device, const void *untyped, Preparation *preparation) {
  const QrPlan *plan = untyped;
  return prepare_pieces(preparation, plan->batch, 4 * cost_of(plan->rows, plan->width, plan->width),
                        plan->rows * plan->width * dtype_size(plan->dtype));
}

CPU_PIECEWISE(cholesky, factor_cholesky, any_plan);
CPU_PIECEWISE(substitution, substitute, substitution_may_fault);
CPU_PIECEWISE(lu, factor_lu, NULL);
CPU_PIECEWISE(qr, factor_qr, NULL);
