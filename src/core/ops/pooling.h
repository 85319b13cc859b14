// Pooling, upsampling and their gradients, of images with any strides.
#pragma once

#include "core/plans/pooling.h"
#include "core/tensor/tensor.h"

typedef struct {
  PoolingKind kind;
  bool backward;
  PoolingAxis axis[IMAGE_AXES];
  const Tensor *source; // the input, or in the backward pass the output's gradient
  Dtype winner_dtype;   // in the forward pass
} Pooling;

// `result` has no storage, and receives a contiguous tensor. So does `winners` in the forward pass
// of a maximum, unless it is NULL; the backward pass reads it.
Status tensor_pool(Tensor *result, Tensor *winners, const Pooling *call);
