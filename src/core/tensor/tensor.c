#include "core/tensor/tensor.h"

#include "core/runtime/session.h"

Status tensor_create_pinned(Tensor *owned, Place *host, Device *pinned_by, Dtype dtype,
                            const Shape *shape) {
  TRY(shape_check(shape));
  Storage *storage = NULL;
  TRY(storage_create(host, shape_count(shape) * dtype_size(dtype), pinned_by, &storage));
  tensor_release(owned);
  // In place: a copy of what has only just been written piecemeal would stall the processor.
  tensor_set_contiguous(owned, shape);
  owned->storage = storage;
  owned->dtype = dtype;
  owned->offset = 0;
  owned->rearranged_at = 0;
  owned->is_view = owned->detached = owned->torch7_rules = false;
  return STATUS_OK;
}

Status tensor_create(Tensor *owned, Place *place, Dtype dtype, const Shape *shape) {
  return tensor_create_pinned(owned, place, NULL, dtype, shape);
}

void tensor_assign(Tensor *owned, const Tensor *view) {
  Storage *previous = owned->storage;
  *owned = *view;
  storage_retain(owned->storage);
  storage_release(&previous);
}

Status tensor_resize(Tensor *tensor, const Shape *shape) {
  if (shape_equal(&tensor->shape, shape)) return STATUS_OK;
  TRY(shape_check(shape));
  int64_t count = shape_count(shape);
  size_t bytes = count > 0 ? (tensor->offset + count) * dtype_size(tensor->dtype) : 0;
  // The move would only be recorded: the contents would be lost until a replay, and reset by each.
  if (tensor->storage->memory && bytes > storage_bytes(tensor->storage) &&
      tensor_place(tensor)->session->recording)
    return INVALID("inside gpu.capture, a %s tensor cannot grow to %s. Give it that size first, "
                   "for example by running the function once",
                   shape_text(&tensor->shape).text, shape_text(shape).text);
  TRY(storage_grow(tensor->storage, bytes));
  tensor_set_contiguous(tensor, shape);
  tensor_note_rearranged(tensor);
  return STATUS_OK;
}

void tensor_note_rearranged(Tensor *tensor) {
  tensor->rearranged_at = ++tensor_place(tensor)->session->changes;
}

void tensor_set_contiguous(Tensor *tensor, const Shape *shape) {
  tensor->shape = *shape;
  int64_t stride = 1;
  for (int d = shape->rank - 1; d >= 0; d--) {
    tensor->stride[d] = stride;
    if (shape->size[d] > 0) stride *= shape->size[d];
  }
}

bool tensor_is_contiguous(const Tensor *tensor) {
  int64_t expected = 1;
  for (int d = tensor->shape.rank - 1; d >= 0; d--) {
    if (tensor->shape.size[d] != 1 && tensor->stride[d] != expected)
      return tensor_count(tensor) == 0;
    expected *= tensor->shape.size[d];
  }
  return true;
}

int64_t tensor_extent(const Tensor *tensor) {
  if (tensor_count(tensor) == 0) return 0;
  int64_t extent = 1;
  for (int d = 0; d < tensor->shape.rank; d++)
    extent += (tensor->shape.size[d] - 1) * tensor->stride[d];
  return extent;
}

bool tensors_coincide(const Tensor *a, const Tensor *b) {
  if (a->storage != b->storage || a->dtype != b->dtype || a->offset != b->offset ||
      !shape_equal(&a->shape, &b->shape))
    return false;
  for (int d = 0; d < a->shape.rank; d++)
    if (a->stride[d] != b->stride[d] && a->shape.size[d] > 1) return false;
  return true;
}

// By address, not by storage: a host may lend the same memory twice.
bool tensors_overlap(const Tensor *a, const Tensor *b) {
  const Memory *a_block = a->storage->memory, *b_block = b->storage->memory;
  if (!a_block || !b_block || a_block->place != b_block->place) return false;
  if (a_block != b_block && !a_block->external.release && !b_block->external.release) return false;
  uintptr_t a_start = (uintptr_t)tensor_data(a), b_start = (uintptr_t)tensor_data(b);
  size_t a_bytes = tensor_extent(a) * dtype_size(a->dtype),
         b_bytes = tensor_extent(b) * dtype_size(b->dtype);
  return a_bytes > 0 && b_bytes > 0 && a_start < b_start + b_bytes && b_start < a_start + a_bytes;
}

// It does not, if each dimension steps over all that the finer ones reach.
bool tensor_overlaps_itself(const Tensor *tensor) {
  const int64_t *size = tensor->shape.size, *stride = tensor->stride;
  if (tensor_is_contiguous(tensor)) return false;
  for (int d = 0; d < tensor->shape.rank; d++) {
    int64_t reach = 0;
    for (int finer = 0; finer < tensor->shape.rank; finer++)
      if (finer != d && stride[finer] <= stride[d]) reach += (size[finer] - 1) * stride[finer];
    if (size[d] > 1 && stride[d] <= reach) return true;
  }
  return false;
}

Text tensor_text(const Tensor *tensor) {
  return format_text("%s %s", shape_text(&tensor->shape).text, dtype_name(tensor->dtype));
}

Status check_same_place(const Tensor *a, const Tensor *b) {
  if (tensor_place(a) == tensor_place(b)) return STATUS_OK;
  return INVALID("one tensor is on %s and another on %s. Move one with :to(device)",
                 tensor_place(a)->device->label, tensor_place(b)->device->label);
}

// The one that loses least of either.
static Dtype common_dtype(Dtype a, Dtype b) {
  if (dtype_is_float(a) != dtype_is_float(b)) return dtype_is_float(a) ? a : b;
  if (dtype_size(a) == dtype_size(b)) return compute_dtype(a);
  return dtype_size(a) > dtype_size(b) ? a : b;
}

Status check_same_kind(const Tensor *a, const Tensor *b) {
  TRY(check_same_place(a, b));
  if (a->dtype == b->dtype) return STATUS_OK;
  return INVALID("one tensor is %s and another %s. Convert with :to(\"%s\")", dtype_name(a->dtype),
                 dtype_name(b->dtype), dtype_name(common_dtype(a->dtype, b->dtype)));
}

Status check_floating(const Tensor *tensor) {
  if (dtype_is_float(tensor->dtype)) return STATUS_OK;
  return INVALID("needs a floating dtype, not %s. Convert with :to(\"float32\")",
                 dtype_name(tensor->dtype));
}

Status check_mask(const Tensor *mask, Dtype masked) {
  if (mask->dtype == DTYPE_UINT8 || mask->dtype == masked) return STATUS_OK;
  return INVALID("the mask is %s; it must be uint8, as comparisons give", dtype_name(mask->dtype));
}

Status check_writable(const Tensor *tensor) {
  if (!tensor_overlaps_itself(tensor)) return STATUS_OK;
  return INVALID("cannot write to this %s tensor, as its elements share memory (it is expanded or "
                 "unfolded). Use a :clone() of it",
                 tensor_text(tensor).text);
}
