// The lower or upper triangles of a matrix, or of a batch of them.
#pragma once

#include "core/tensor/tensor.h"

// `diagonal` counts upwards from the main one. `result` is as in core/tensor/result.h.
Status tensor_triangle(Tensor *result, const Tensor *source, int64_t diagonal, bool upper);
