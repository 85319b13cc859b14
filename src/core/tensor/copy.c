#include "core/tensor/copy.h"

#include "core/plans/copy.h"
#include "core/runtime/task.h"
#include "core/runtime/transfer.h"
#include "core/tensor/result.h"
#include "core/tensor/view.h"
#include "core/tensor/walk.h"

static Status check_conforms(const Tensor *operand, const Shape *shape) {
  if (shape_expands(&operand->shape, shape) || tensor_count(operand) == shape_count(shape))
    return STATUS_OK;
  return INVALID("sizes %s and %s do not match: the second must have as many elements as the "
                 "first, or expand to its shape",
                 shape_text(shape).text, shape_text(&operand->shape).text);
}

Status tensor_conform(Tensor *owned, const Tensor *operand, const Shape *shape) {
  tensor_assign(owned, operand);
  if (shape_equal(&owned->shape, shape) || view_expand(owned, shape)) return STATUS_OK;
  TRY(check_conforms(owned, shape));
  if (!view_reshape(owned, shape)) {
    TRY(tensor_clone(owned, owned));
    view_reshape(owned, shape);
  }
  return STATUS_OK;
}

// They have one place and one shape, and do not overlap.
static Status submit_copy(const Tensor *to, const Tensor *from) {
  Place *place = tensor_place(to);
  CopyPlan plan = {to->dtype, from->dtype};
  walk_build(&plan.walk, (const Tensor *[MAX_OPERANDS]){to, from});
  return SUBMIT(place, place->backend->copy, plan, writing(to), reading(from));
}

static Status copy_within_place(const Tensor *to, const Tensor *from) {
  if (shape_equal(&to->shape, &from->shape) && !tensors_overlap(to, from))
    return submit_copy(to, from);
  // A source that has no view in the target's shape would be copied twice.
  Tensor reshaped = *to;
  if (tensor_count(to) == tensor_count(from) && !tensor_is_contiguous(from) &&
      !tensors_overlap(to, from) && view_reshape(&reshaped, &from->shape))
    return submit_copy(&reshaped, from);
  OWNED Tensor source = {0};
  TRY(tensor_conform(&source, from, &to->shape));
  if (tensors_coincide(to, &source)) return STATUS_OK;
  if (tensors_overlap(to, &source)) TRY(tensor_clone(&source, &source));
  return submit_copy(to, &source);
}

static Status transfer_packed(const Tensor *to, const Tensor *from) {
  return memory_transfer(to->storage->memory, tensor_byte_offset(to), from->storage->memory,
                         tensor_byte_offset(from), tensor_bytes(from));
}

// Only packed bytes travel. Converting is left to a GPU, at whichever end that is.
static Status copy_between_places(const Tensor *to, const Tensor *from) {
  OWNED Tensor sent = {0};
  if (tensor_place(to)->backend->is_host && to->dtype != from->dtype)
    TRY(tensor_convert(&sent, from, tensor_place(from), to->dtype));
  else
    TRY(tensor_contiguous(&sent, from));
  if (to->dtype == sent.dtype && tensor_is_contiguous(to) && tensor_count(to) == tensor_count(from))
    return transfer_packed(to, &sent);

  OWNED Tensor received = {0};
  TRY(tensor_create(&received, tensor_place(to), sent.dtype, &sent.shape));
  TRY(transfer_packed(&received, &sent));
  return copy_within_place(to, &received);
}

Status check_copy(const Tensor *to, const Tensor *from) {
  TRY(check_conforms(from, &to->shape));
  return check_writable(to);
}

Status tensor_copy(const Tensor *to, const Tensor *from) {
  TRY(check_copy(to, from));
  if (tensor_count(to) == 0) return STATUS_OK;
  return tensor_place(to) == tensor_place(from) ? copy_within_place(to, from)
                                                : copy_between_places(to, from);
}

Status tensor_convert(Tensor *owned, const Tensor *from, Place *place, Dtype dtype) {
  OWNED Tensor converted = {0};
  TRY(tensor_create(&converted, place, dtype, &from->shape));
  if (tensor_count(from) > 0)
    TRY((place == tensor_place(from) ? submit_copy : copy_between_places)(&converted, from));
  tensor_assign(owned, &converted);
  return STATUS_OK;
}

Status tensor_clone(Tensor *owned, const Tensor *from) {
  return tensor_convert(owned, from, tensor_place(from), from->dtype);
}

Status tensor_reshape(Tensor *result, const Tensor *source, const Shape *shape) {
  OWNED Tensor out = {0};
  TRY(result_open(&out, result, tensor_place(source), source->dtype, shape));
  TRY(tensor_copy(&out, source));
  return result_close(result, &out);
}

Status tensor_contiguous(Tensor *owned, const Tensor *from) {
  if (!tensor_is_contiguous(from)) return tensor_clone(owned, from);
  tensor_assign(owned, from);
  return STATUS_OK;
}

Status tensor_read(const Tensor *tensor, void *target) {
  TRY(check_not_recording(tensor_place(tensor)->session, "reading a value"));
  if (tensor_count(tensor) == 0) return STATUS_OK;
  OWNED Tensor packed = {0};
  TRY(tensor_contiguous(&packed, tensor));
  return memory_read(packed.storage->memory, tensor_byte_offset(&packed), target,
                     tensor_bytes(&packed));
}

Status tensor_write(const Tensor *contiguous, const void *source) {
  if (tensor_count(contiguous) == 0) return STATUS_OK;
  return memory_write(contiguous->storage->memory, tensor_byte_offset(contiguous), source,
                      tensor_bytes(contiguous));
}

Status tensor_read_scalar(const Tensor *tensor, Scalar *value) {
  if (tensor_count(tensor) != 1)
    return INVALID("needs a tensor of one element, not %s", shape_text(&tensor->shape).text);
  _Alignas(double) char element[sizeof(double)];
  TRY(tensor_read(tensor, element));
  *value = scalar_load(tensor->dtype, element);
  return STATUS_OK;
}
