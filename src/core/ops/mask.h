// Operations that visit, in row-major order, the elements where a mask is not 0. Results are as in
// core/tensor/result.h, and waiting for their size rules out gpu.capture.
#pragma once

#include "core/tensor/tensor.h"

Status tensor_masked_select(Tensor *result, const Tensor *source, const Tensor *mask);
// `source` has as many elements as the mask marks, or by Torch7's rules more. This one can be
// captured.
Status tensor_masked_copy(const Tensor *target, const Tensor *mask, const Tensor *source);
// A row of positions for each element that is not 0.
Status tensor_nonzero(Tensor *result, const Tensor *source);
// New tensors of the distinct elements in order, and of how often each occurs.
Status tensor_unique(Tensor *values, Tensor *counts, const Tensor *source);
