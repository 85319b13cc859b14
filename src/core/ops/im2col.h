// Convolution as matrix products, for the problems that a backend declines.
#pragma once

#include "core/plans/convolution.h"
#include "core/tensor/tensor.h"

// `tensors` are x, w and y, none empty. The one that is written is contiguous.
Status convolve_by_products(const ConvolutionProblem *problem, const Tensor *const *tensors);
