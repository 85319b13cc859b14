// A set of a tensor's dimensions.
#pragma once

#include "core/tensor/tensor.h"

// Bit d stands for dimension d.
typedef unsigned Dimensions;

static inline Dimensions all_dimensions(const Tensor *tensor) {
  return (1U << tensor->shape.rank) - 1;
}
