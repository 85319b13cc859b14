// Reductions over several dimensions at once.
#pragma once

#include "core/ops/dimensions.h"
#include "core/ops/reduce.h"

// The result, which is as in core/tensor/result.h, keeps the dimensions with a size of 1.
Status tensor_reduce_over(Tensor *result, const Reduction *reduction, Dimensions dimensions);
// Over all elements, into a vector of one.
Status tensor_reduce_whole(Tensor *result, const Reduction *reduction);
