// Updating parameters, and clipping gradients, many tensors to a launch.
#pragma once

#include "core/plans/optimizer.h"
#include "core/tensor/tensor.h"

// Contiguous tensors. Only updates have the last two.
typedef struct {
  const Tensor *values, *gradient, *state;
} Optimized;

// Up to MOST_TENSORS of one dtype, on the device of `scalar`, which is one float64. The caller
// knows that none shares an element with another.
Status tensor_optimize(const OptimizerSettings *settings, const Tensor *scalar,
                       const Optimized *list, int count);
