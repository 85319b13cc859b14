// Copying tensors across layouts, dtypes and devices.
#pragma once

#include "core/tensor/tensor.h"

// `from` has as many elements as `to`, or can be expanded to its shape. They may overlap.
Status tensor_copy(const Tensor *to, const Tensor *from);
Status check_copy(const Tensor *to, const Tensor *from); // as `tensor_copy` does
// A new contiguous tensor with the same elements.
Status tensor_convert(Tensor *owned, const Tensor *from, Place *place, Dtype dtype);
Status tensor_clone(Tensor *owned, const Tensor *from);
// A copy under a shape of equal count. `result` is as in core/tensor/result.h.
Status tensor_reshape(Tensor *result, const Tensor *source, const Shape *shape);
// The tensor itself if it is contiguous, otherwise a clone.
Status tensor_contiguous(Tensor *owned, const Tensor *from);
// The operand under `shape`: its elements in order if they are as many, otherwise expanded.
Status tensor_conform(Tensor *owned, const Tensor *operand, const Shape *shape);

// All the elements, packed in row-major order. Reading waits for them.
Status tensor_read(const Tensor *tensor, void *target);
Status tensor_write(const Tensor *contiguous, const void *source);
// The value of a tensor with one element.
Status tensor_read_scalar(const Tensor *tensor, Scalar *value);
