// Filling tensors with random numbers or a sequence, in row-major order whatever their strides.
#pragma once

#include "core/plans/generate.h"
#include "core/tensor/tensor.h"

Status tensor_generate(const Tensor *tensor, Distribution distribution, Scalar p, Scalar q);
// Terms that rounding carries past `end` become `end`.
Status tensor_range(const Tensor *tensor, Scalar start, Scalar step, double end);
// Each element becomes 1 with a probability of its own, and otherwise 0.
Status tensor_bernoulli(const Tensor *tensor, const Tensor *probabilities);
