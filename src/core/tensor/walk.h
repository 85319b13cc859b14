// Building the Walk of core/plans/walk.h from tensors.
#pragma once

#include "core/plans/walk.h"
#include "core/tensor/tensor.h"

// The operands have the first one's shape, which is not empty. Later ones may be NULL.
void walk_build(Walk *walk, const Tensor *const operands[MAX_OPERANDS]);
