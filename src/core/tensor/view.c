#include "core/tensor/view.h"

#include <inttypes.h>

Status view_narrow(Tensor *view, int dimension, int64_t start, int64_t length) {
  int64_t size = view->shape.size[dimension];
  if (start < 0 || length < 0 || start > size || length > size - start)
    return INVALID("%" PRId64 " positions from %" PRId64
                   " are out of range for dimension %d of a %s tensor",
                   length, start + 1, dimension + 1, shape_text(&view->shape).text);
  view->shape.size[dimension] = length;
  // An empty view keeps an offset that is inside the storage.
  if (tensor_count(view) > 0) view->offset += start * view->stride[dimension];
  return STATUS_OK;
}

void view_step(Tensor *view, int dimension, int64_t step) {
  int64_t *size = &view->shape.size[dimension];
  *size = (*size + step - 1) / step;
  if (*size > 1) view->stride[dimension] *= step;
}

Status view_select(Tensor *view, int dimension, int64_t position) {
  if (position < 0 || position >= view->shape.size[dimension])
    return INVALID("position %" PRId64 " is out of range for dimension %d of a %s tensor",
                   position + 1, dimension + 1, shape_text(&view->shape).text);
  TRY(view_narrow(view, dimension, position, 1));
  if (view->shape.rank == 1) return STATUS_OK;
  view->shape.rank--;
  for (int d = dimension; d < view->shape.rank; d++) {
    view->shape.size[d] = view->shape.size[d + 1];
    view->stride[d] = view->stride[d + 1];
  }
  return STATUS_OK;
}

void view_transpose(Tensor *view, int first, int second) {
  int64_t size = view->shape.size[first], stride = view->stride[first];
  view->shape.size[first] = view->shape.size[second];
  view->stride[first] = view->stride[second];
  view->shape.size[second] = size;
  view->stride[second] = stride;
}

void view_diagonal(Tensor *matrix) {
  const int64_t *size = matrix->shape.size;
  matrix->shape = (Shape){1, {size[0] < size[1] ? size[0] : size[1]}};
  matrix->stride[0] += matrix->stride[1];
}

Status view_insert_dimension(Tensor *view, int dimension) {
  int rank = view->shape.rank;
  if (rank == 0) return INVALID("an empty tensor cannot gain a dimension");
  if (rank == MAX_RANK) return INVALID("a tensor has at most %d dimensions", MAX_RANK);
  for (int d = rank; d > dimension; d--) {
    view->shape.size[d] = view->shape.size[d - 1];
    view->stride[d] = view->stride[d - 1];
  }
  view->stride[dimension] =
      dimension < rank ? view->shape.size[dimension] * view->stride[dimension] : 1;
  view->shape.size[dimension] = 1;
  view->shape.rank++;
  return STATUS_OK;
}

Status view_unfold(Tensor *view, int dimension, int64_t length, int64_t step) {
  int64_t size = view->shape.size[dimension], stride = view->stride[dimension];
  if (length < 1 || length > size || step < 1)
    return INVALID("windows of %" PRId64 " at steps of %" PRId64
                   " do not fit dimension %d of a %s tensor",
                   length, step, dimension + 1, shape_text(&view->shape).text);
  Tensor windows = *view;
  int last = view->shape.rank;
  TRY(view_insert_dimension(&windows, last));
  windows.shape.size[last] = length;
  windows.stride[last] = stride;
  windows.shape.size[dimension] = (size - length) / step + 1;
  windows.stride[dimension] = (step < size ? step : size) * stride;
  TRY(shape_check(&windows.shape));
  *view = windows;
  return STATUS_OK;
}

bool view_expand(Tensor *view, const Shape *shape) {
  if (!shape_expands(&view->shape, shape)) return false;
  int added = shape->rank - view->shape.rank;
  for (int d = shape->rank - 1; d >= 0; d--) {
    bool kept = d >= added && view->shape.size[d - added] == shape->size[d];
    view->stride[d] = kept ? view->stride[d - added] : 0;
  }
  view->shape = *shape;
  return true;
}

bool view_reshape(Tensor *view, const Shape *shape) {
  if (tensor_is_contiguous(view)) {
    tensor_set_contiguous(view, shape);
    return true;
  }
  // From the right, each new dimension must be cut out of a run of evenly spaced elements.
  Tensor reshaped = *view;
  reshaped.shape = *shape;
  int64_t run = 1, spacing = 1;
  int next = view->shape.rank - 1;
  for (int d = shape->rank - 1; d >= 0; d--) {
    for (; run % shape->size[d] != 0; next--) {
      if (view->shape.size[next] == 1) continue;
      if (run == 1) spacing = view->stride[next];
      if (view->stride[next] != run * spacing) return false;
      run *= view->shape.size[next];
    }
    reshaped.stride[d] = spacing;
    spacing *= shape->size[d];
    run /= shape->size[d];
  }
  *view = reshaped;
  return true;
}

Status view_set(Tensor *view, int64_t offset, const Shape *shape, const int64_t *strides) {
  TRY(shape_check(shape));
  Tensor arranged = *view;
  arranged.offset = offset;
  tensor_set_contiguous(&arranged, shape);
  int64_t capacity = (int64_t)(storage_bytes(view->storage) / dtype_size(view->dtype));
  double end = (double)offset + 1; // in a double, since it may overflow
  for (int d = 0; d < shape->rank; d++) {
    if (strides && (strides[d] < 0 || strides[d] > MAX_ELEMENTS))
      return INVALID("stride %d is %" PRId64 "; it must be from 0 to 2^59", d + 1, strides[d]);
    if (strides) arranged.stride[d] = strides[d];
    end += (double)(shape->size[d] - 1) * (double)arranged.stride[d];
  }
  if (offset < 0 || offset > capacity || (shape_count(shape) > 0 && end > (double)capacity))
    return INVALID("a %s view from position %" PRId64 " does not fit a storage of %" PRId64
                   " %s elements",
                   shape_text(shape).text, offset + 1, capacity, dtype_name(view->dtype));
  *view = arranged;
  return STATUS_OK;
}

Tensor view_of_storage(Storage *storage, Dtype dtype) {
  return (Tensor){
      storage, dtype, 0, {1, {(int64_t)(storage_bytes(storage) / dtype_size(dtype))}}, {1}};
}
