#include "core/ops/submatrix.h"

#include "core/runtime/task.h"
#include "core/tensor/copy.h"

Submatrix whole_of(const Tensor *tensor) {
  const int64_t *size = tensor->shape.size, *stride = tensor->stride;
  bool transposed = size[2] > 1 && stride[2] != 1;
  int across = transposed ? 2 : 1;
  int64_t leading = size[across] > 1 ? stride[across] : size[3 - across];
  Matrix matrix = {tensor_data(tensor), leading, size[0] > 1 ? stride[0] : 0, transposed};
  return (Submatrix){tensor, matrix, size[1], size[2]};
}

Submatrix part_of(Submatrix part, int64_t row, int64_t column, int64_t rows, int64_t columns) {
  Matrix matrix = matrix_from(part.matrix, part.tensor->dtype, 0, row, column);
  return (Submatrix){part.tensor, matrix, rows, columns};
}

Submatrix transpose_of(Submatrix part) {
  part.matrix.transposed = !part.matrix.transposed;
  return (Submatrix){part.tensor, part.matrix, part.columns, part.rows};
}

int64_t first_half(int64_t size) {
  int64_t unit = size > 4 * PANEL_COLUMNS ? 4 * PANEL_COLUMNS : PANEL_COLUMNS;
  return (size + 2 * unit - 1) / (2 * unit) * unit;
}

Status create_padded(Tensor *owned, const Tensor *model, int64_t rows, int64_t columns) {
  int64_t unit = columns > PANEL_COLUMNS ? 32 / (int64_t)dtype_size(model->dtype) : 1;
  Shape shape = {3, {model->shape.size[0], rows, (columns + unit - 1) / unit * unit}};
  TRY(tensor_create(owned, tensor_place(model), model->dtype, &shape));
  owned->shape.size[2] = columns;
  return STATUS_OK;
}

Status clone_padded(Tensor *owned, const Tensor *from) {
  TRY(create_padded(owned, from, from->shape.size[1], from->shape.size[2]));
  return tensor_copy(owned, from);
}

// tensor_matmul would take parts of one matrix to overlap, and copy the result.
static Status product(Submatrix c, double beta, double alpha, Submatrix a, Submatrix b) {
  if (c.rows == 0 || c.columns == 0) return STATUS_OK;
  if (c.matrix.transposed)
    return product(transpose_of(c), beta, alpha, transpose_of(b), transpose_of(a));
  MatmulPlan plan = {.dtype = c.tensor->dtype,
                     .batch = batch_of(c),
                     .m = c.rows,
                     .n = c.columns,
                     .k = a.columns,
                     .alpha = alpha,
                     .beta = beta,
                     .a = a.matrix,
                     .b = b.matrix,
                     .c = c.matrix};
  Place *place = tensor_place(c.tensor);
  return SUBMIT(place, place->backend->matmul, plan, writing(c.tensor), reading(a.tensor),
                reading(b.tensor));
}

Status submatrix_multiply(Submatrix c, Submatrix a, Submatrix b) { return product(c, 0, 1, a, b); }

Status submatrix_subtract_product(Submatrix c, Submatrix a, Submatrix b) {
  return product(c, 1, -1, a, b);
}

Status submatrix_substitute(Submatrix triangle, TriangleForm form, Submatrix b) {
  int64_t n = b.rows;
  if (n == 0 || b.columns == 0) return STATUS_OK;
  Place *place = tensor_place(b.tensor);
  SubstitutionPlan plan = {b.tensor->dtype, form,    batch_of(b), n, b.columns,
                           triangle.matrix, b.matrix};
  Status status = SUBMIT(place, place->backend->substitution, plan, writing(b.tensor),
                         reading(triangle.tensor));
  if (status != STATUS_DECLINED) return status;

  int64_t half = first_half(n);
  Submatrix corners[] = {part_of(triangle, 0, 0, half, half), rest_of(triangle, half, half)};
  Submatrix halves[] = {rows_of(b, 0, half), rows_of(b, half, n)};
  Submatrix between = form.upper ? part_of(triangle, 0, half, half, n - half)
                                 : part_of(triangle, half, 0, n - half, half);
  int first = form.upper, second = !first;
  TRY(submatrix_substitute(corners[first], form, halves[first]));
  TRY(submatrix_subtract_product(halves[second], between, halves[first]));
  return submatrix_substitute(corners[second], form, halves[second]);
}
