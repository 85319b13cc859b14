// Reductions over several dimensions at once.
#pragma once

#include "core/ops/reduce.h"

// Bit d stands for dimension d.
typedef unsigned Dimensions;

static inline Dimensions all_dimensions(const Tensor *tensor) {
  return (1U << tensor->shape.rank) - 1;
}

// The result, which is as in core/tensor/result.h, keeps the dimensions with a size of 1.
Status tensor_reduce_over(Tensor *result, const Reduction *reduction, Dimensions dimensions);
// Over all elements, into a vector of one.
Status tensor_reduce_whole(Tensor *result, const Reduction *reduction);
