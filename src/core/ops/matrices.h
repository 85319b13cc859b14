// Triangles and cross products. Results are as in core/tensor/result.h.
#pragma once

#include "core/tensor/tensor.h"

// Of a matrix, or of a batch of them. `diagonal` counts upwards from the main one.
Status tensor_triangle(Tensor *result, const Tensor *source, int64_t diagonal, bool upper);
// With a dimension of -1, along the first that has a size of 3.
Status tensor_cross(Tensor *result, const Tensor *a, const Tensor *b, int dimension);
