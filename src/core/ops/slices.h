// Whole slices, named by indices of any shape, which takes the place of the indexed dimension.
#pragma once

#include "core/ops/index.h"

// As `tensor_index`, for a call of `slices`.
Status tensor_index_slices(Tensor *target, const IndexCall *call);
