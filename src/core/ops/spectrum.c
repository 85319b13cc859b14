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
  return SUBMIT(place, place->backend->finite, plan, writing(matrices));
}

static Status decompose(const Tensor *work, const Tensor *u, const Tensor *values, const Tensor *vt,
                        bool may_wait) {
  Place *place = tensor_place(work);
  const int64_t *size = work->shape.size;
  SpectrumPlan plan = {work->dtype,
                       may_wait,
                       size[0],
                       size[1],
                       tensor_data(work),
                       tensor_data(values),
                       u ? tensor_data(u) : NULL,
                       tensor_data(vt)};
  return SUBMIT(place, place->backend->spectrum, plan, writing(work), writing(values), writing(u),
                writing(vt));
}

static Status create_values(Tensor *values, const Tensor *a) {
  return tensor_create(values, tensor_place(a), a->dtype,
                       &(Shape){2, {a->shape.size[0], a->shape.size[1]}});
}

Status tensor_eigh(Tensor *values, Tensor *vt, const Tensor *a, bool *by_library) {
  Tensor transposed = *a;
  view_transpose(&transposed, 1, 2);
  TRY(create_values(values, a));
  TRY(tensor_clone(vt, &transposed));
  TRY(tensor_triangle(vt, vt, 0, true));
  TRY(check_finite(vt));
  Status status = decompose(vt, NULL, values, vt, false);
  *by_library = status == STATUS_DECLINED;
  if (!*by_library) return status;
  if (!tensor_place(a)->session->recording) return decompose(vt, NULL, values, vt, true);
  return INVALID("a matrix of this size goes to cuSOLVER, which waits for the GPU, so gpu.capture "
                 "and gpu.compile cannot record it. Make this call outside them");
}

Status tensor_svd(Tensor *u, Tensor *values, Tensor *vt, const Tensor *a) {
  OWNED Tensor work = {0};
  TRY(tensor_create(u, tensor_place(a), a->dtype, &a->shape));
  TRY(tensor_create(vt, tensor_place(a), a->dtype, &a->shape));
  TRY(tensor_clone(&work, a));
  TRY(create_values(values, a));
  TRY(check_finite(&work));
  return decompose(&work, u, values, vt, false);
}
