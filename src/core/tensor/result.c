#include "core/tensor/result.h"

#include "core/tensor/copy.h"

Status result_open(Tensor *out, const Tensor *result, Place *place, Dtype dtype,
                   const Shape *shape) {
  if (!result->storage) return tensor_create(out, place, dtype, shape);
  if (tensor_place(result) != place || result->dtype != dtype)
    return INVALID("the result must be %s on %s, but the tensor given for it is %s on %s",
                   dtype_name(dtype), place->device->label, dtype_name(result->dtype),
                   tensor_place(result)->device->label);
  tensor_assign(out, result);
  TRY(tensor_resize(out, shape));
  return check_writable(out);
}

Status result_divert(Tensor *out) {
  return tensor_create(out, tensor_place(out), out->dtype, &out->shape);
}

Status result_open_plain(Tensor *out, const Tensor *result, Place *place, Dtype dtype,
                         const Shape *shape, const Tensor *const *operands) {
  TRY(result_open(out, result, place, dtype, shape));
  bool plain = tensor_is_contiguous(out);
  for (; plain && *operands; operands++) plain = !tensors_overlap(out, *operands);
  return plain ? STATUS_OK : result_divert(out);
}

Status result_close(Tensor *result, const Tensor *out) {
  if (!result->storage || result->storage == out->storage) {
    tensor_assign(result, out);
    return STATUS_OK;
  }
  Tensor resized = *result;
  TRY(tensor_resize(&resized, &out->shape));
  TRY(tensor_copy(&resized, out));
  *result = resized;
  return STATUS_OK;
}
