// Parts of a batch of matrices, and the two updates that factorizations are built from.
#pragma once

#include "core/plans/linalg.h"
#include "core/tensor/tensor.h"

typedef struct {
  const Tensor *tensor; // batch × rows × columns, of which this is a part
  Matrix matrix;
  int64_t rows, columns;
} Submatrix;

// The tensor's rows or its columns are contiguous.
Submatrix whole_of(const Tensor *tensor);
Submatrix part_of(Submatrix part, int64_t row, int64_t column, int64_t rows, int64_t columns);
Submatrix transpose_of(Submatrix part);

static inline Submatrix rows_of(Submatrix part, int64_t first, int64_t end) {
  return part_of(part, first, 0, end - first, part.columns);
}
static inline Submatrix columns_of(Submatrix part, int64_t first, int64_t end) {
  return part_of(part, 0, first, part.rows, end - first);
}
// All from a row and a column on.
static inline Submatrix rest_of(Submatrix part, int64_t row, int64_t column) {
  return part_of(part, row, column, part.rows - row, part.columns - column);
}
static inline int64_t batch_of(Submatrix part) { return part.tensor->shape.size[0]; }

// Where to cut a size in two, so that all parts but the last are whole panels.
int64_t first_half(int64_t size);

// New matrices, of the model's kind and batch, whose rows are aligned for the product's fast loads.
Status create_padded(Tensor *owned, const Tensor *model, int64_t rows, int64_t columns);
Status clone_padded(Tensor *owned, const Tensor *from);

// In these the part that is written shares no entry with the others, and any may be empty.
Status submatrix_multiply(Submatrix c, Submatrix a, Submatrix b);                // c = a·b
Status submatrix_subtract_product(Submatrix c, Submatrix a, Submatrix b);        // c = c − a·b
Status submatrix_substitute(Submatrix triangle, TriangleForm form, Submatrix b); // b = triangle⁻¹·b
