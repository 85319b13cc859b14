// Joining tensors: cat and stack.
#pragma once

#include "core/tensor/tensor.h"

typedef struct {
  const Tensor *const *tensors;
  int count;     // 1 or more
  int dimension; // of the result, from 0
  bool stacks;   // the dimension is a new one
} Join;

// `result` is as in core/tensor/result.h.
Status tensor_join(Tensor *result, const Join *join);
