// The Cholesky factorization, by halves, so that nearly all of the work is in large products.
#include "core/ops/linalg.h"
#include "core/ops/matrices.h"
#include "core/ops/submatrix.h"
#include "core/runtime/task.h"
#include "core/tensor/copy.h"

// c = c − l·lᵀ, on and under the diagonal. Strips of columns leave out most of what lies over it.
static Status subtract_square(Submatrix c, Submatrix l) {
  int64_t strip = c.columns > 4096 ? 2048 : c.columns > 2048 ? 1024 : 512;
  for (int64_t first = 0; first < c.columns; first += strip) {
    int64_t end = first + strip < c.columns ? first + strip : c.columns;
    TRY(submatrix_subtract_product(part_of(c, first, first, c.rows - first, end - first),
                                   rows_of(l, first, l.rows),
                                   transpose_of(rows_of(l, first, end))));
  }
  return STATUS_OK;
}

// Some columns, from the diagonal down.
static Status factor(Submatrix a) {
  Place *place = tensor_place(a.tensor);
  CholeskyPlan plan = {a.tensor->dtype, batch_of(a), a.columns, a.matrix};
  Status status = SUBMIT(place, place->backend->cholesky, plan, writing(a.tensor));
  if (status == STATUS_OK)
    return submatrix_substitute(rows_of(a, 0, a.columns), (TriangleForm){0},
                                transpose_of(rows_of(a, a.columns, a.rows)));
  if (status != STATUS_DECLINED) return status;
  int64_t half = first_half(a.columns);
  Submatrix left = columns_of(a, 0, half), right = rest_of(a, half, half);
  TRY(factor(left));
  TRY(subtract_square(right, rows_of(left, half, a.rows)));
  return factor(right);
}

Status tensor_cholesky(Tensor *l, const Tensor *a) {
  OWNED Tensor work = {0};
  TRY(clone_padded(&work, a));
  TRY(factor(whole_of(&work)));
  if (tensor_is_contiguous(&work)) tensor_assign(l, &work);
  return tensor_triangle(l, &work, 0, false);
}
