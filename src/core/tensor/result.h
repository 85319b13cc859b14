// Where an operation puts its result.
//
// The caller's `result` either has no storage, and receives a new tensor, or is
// resized. It may be one of the operands. The operation writes to `out`, and `result` changes only
// in `result_close`, so that a failure loses nothing and the operation can be tried again.
#pragma once

#include "core/tensor/tensor.h"

// Gives a result its shape. One that views part of another tensor keeps to its own elements: it is
// rearranged through its strides, or shortened, or refused.
Status result_resize(Tensor *result, const Shape *shape);
// `out` is owned, and may have any strides.
Status result_open(Tensor *out, const Tensor *result, Place *place, Dtype dtype,
                   const Shape *shape);
// Makes `out` a contiguous temporary, for when the caller's tensor cannot be written directly.
Status result_divert(Tensor *out);
// Opens a result that is contiguous and overlaps none of the operands, a list that ends with NULL.
Status result_open_plain(Tensor *out, const Tensor *result, Place *place, Dtype dtype,
                         const Shape *shape, const Tensor *const *operands);
Status result_close(Tensor *result, const Tensor *out);
