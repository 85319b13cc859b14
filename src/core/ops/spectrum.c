// Eigenvalues and singular values, with their vectors.
#include "core/ops/linalg.h"
#include "core/ops/matrices.h"
#include "core/ops/submatrix.h"
#include "core/runtime/task.h"
#include "core/tensor/copy.h"
#include "core/tensor/view.h"

Status check_finite(const Tensor *matrices) {
  Place *place = tensor_place(matrices);
  Submatrix part = whole_of(matrices);
  FinitePlan plan = {matrices->dtype, batch_of(part), part.rows, part.columns, part.matrix};
  return SUBMIT_CLEARED(place, place->backend->finite, plan, writing(matrices));
}

static Status decompose(const Tensor *work, const Tensor *u, Tensor *values, const Tensor *vt) {
  Place *place = tensor_place(work);
  const int64_t *size = work->shape.size;
  TRY(tensor_create(values, place, work->dtype, &(Shape){2, {size[0], size[1]}}));
  TRY(check_finite(work));
  SpectrumPlan plan = {
      work->dtype,         !place->session->recording, size[0],        size[1], tensor_data(work),
      tensor_data(values), u ? tensor_data(u) : NULL,  tensor_data(vt)};
  return SUBMIT_CLEARED(place, place->backend->spectrum, plan, writing(work), writing(values),
                        writing(u), writing(vt));
}

Status tensor_eigh(Tensor *values, Tensor *vt, const Tensor *a) {
  Tensor transposed = *a;
  view_transpose(&transposed, 1, 2);
  TRY(tensor_clone(vt, &transposed));
  TRY(tensor_triangle(vt, vt, 0, true));
  Status status = decompose(vt, NULL, values, vt);
  if (status != STATUS_DECLINED) return status;
  return INVALID("a matrix of this size goes to cuSOLVER, which waits for the GPU, so gpu.capture "
                 "and gpu.compile cannot record it. Make this call outside them");
}

Status tensor_svd(Tensor *u, Tensor *values, Tensor *vt, const Tensor *a) {
  OWNED Tensor work = {0};
  TRY(tensor_create(u, tensor_place(a), a->dtype, &a->shape));
  TRY(tensor_create(vt, tensor_place(a), a->dtype, &a->shape));
  TRY(tensor_clone(&work, a));
  return decompose(&work, u, values, vt);
}
