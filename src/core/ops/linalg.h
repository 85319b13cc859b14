// The factorizations that lua/gpu/linalg/ builds on, and whose arguments it has checked. Each
// tensor is batch × rows × columns, float32 or float64, and not empty. Results are new and owned.
#pragma once

#include "core/plans/linalg.h"
#include "core/tensor/tensor.h"

Status tensor_cholesky(Tensor *l, const Tensor *a);

// `a` has no more columns than rows. l lies under the diagonal of `lu`, and u on and over it.
Status tensor_lu(Tensor *lu, Tensor *pivots, const Tensor *a);
// These two take square factors, and are as in LuResultPlan.
Status tensor_lu_order(Tensor *order, const Tensor *lu, const Tensor *pivots);
Status tensor_lu_determinant(Tensor *determinant, const Tensor *lu, const Tensor *pivots);

// Applies the inverse of each of a's triangles in turn.
Status tensor_substitute(Tensor *x, const Tensor *a, const TriangleForm *forms, int count,
                         const Tensor *b);

// The thin factors. Given b, the first result is qᵀ·b in place of q.
Status tensor_qr(Tensor *q, Tensor *r, const Tensor *a, const Tensor *b);

// Of square matrices. The eigenvectors are rows.
Status tensor_eigh(Tensor *values, Tensor *vt, const Tensor *a, bool *by_library); // a GPU's
Status tensor_svd(Tensor *u, Tensor *values, Tensor *vt, const Tensor *a); // may be declined

// As FinitePlan, of a tensor whose rows are contiguous.
Status check_finite(const Tensor *matrices);
