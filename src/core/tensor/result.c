#include "core/tensor/result.h"

#include "core/tensor/copy.h"
#include "core/tensor/view.h"

static bool has_neighbours(const Tensor *tensor) {
  return tensor->is_view &&
         (tensor_bytes(tensor) != storage_bytes(tensor->storage) || tensor_overlaps_itself(tensor));
}

Status result_resize(Tensor *result, const Shape *shape) {
  if (shape_equal(&result->shape, shape)) return STATUS_OK;
  if (!result->is_view || result->torch7_rules) return tensor_resize(result, shape);
  TRY(shape_check(shape));
  int64_t count = shape_count(shape);
  if (count == tensor_count(result) && view_reshape(result, shape)) {
    tensor_note_rearranged(result);
    return STATUS_OK;
  }
  if (!has_neighbours(result)) {
    TRY(tensor_resize(result, shape));
    result->is_view = false; // all of the storage stays its own, even once it has shrunk
    return STATUS_OK;
  }
  if (count < tensor_count(result) && tensor_is_contiguous(result))
    return tensor_resize(result, shape);
  return INVALID("the result is %s, but the tensor given for it is a %s view of another, whose "
                 "other elements would be overwritten. Give a view of the result's sizes, or a "
                 "tensor of its own, such as x.new()",
                 shape_text(shape).text, shape_text(&result->shape).text);
}

Status result_open(Tensor *out, const Tensor *result, Place *place, Dtype dtype,
                   const Shape *shape) {
  if (!result->storage) return tensor_create(out, place, dtype, shape);
  if (tensor_place(result) != place || result->dtype != dtype)
    return INVALID("the result must be %s on %s, but the tensor given for it is %s on %s",
                   dtype_name(dtype), place->device->label, dtype_name(result->dtype),
                   tensor_place(result)->device->label);
  tensor_assign(out, result);
  TRY(result_resize(out, shape));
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
  TRY(result_resize(&resized, &out->shape));
  TRY(tensor_copy(&resized, out));
  *result = resized;
  return STATUS_OK;
}
