// Turning a tensor into another view of the same storage. Dimensions and positions count from 0,
// and dimensions are in range. A failed call changes nothing.
#pragma once

#include "core/tensor/tensor.h"

Status view_narrow(Tensor *view, int dimension, int64_t start, int64_t length);
// Keeps the first position, and each `step`th after it.
void view_step(Tensor *view, int dimension, int64_t step);
// Drops the dimension; the only one stays, with a size of 1.
Status view_select(Tensor *view, int dimension, int64_t position);
void view_transpose(Tensor *view, int first, int second);
void view_diagonal(Tensor *matrix);
Status view_insert_dimension(Tensor *view, int dimension); // of size 1
Status view_unfold(Tensor *view, int dimension, int64_t length, int64_t step);
// Repeats dimensions of size 1, and adds leading ones, to reach the shape.
bool view_expand(Tensor *view, const Shape *shape);
// The same elements in row-major order under a shape of equal count, if the strides allow that.
bool view_reshape(Tensor *view, const Shape *shape);
// Any arrangement that stays inside the storage. With no strides it is contiguous.
Status view_set(Tensor *view, int64_t offset, const Shape *shape, const int64_t *strides);
// A contiguous vector over the whole storage.
Tensor view_of_storage(Storage *storage, Dtype dtype);
