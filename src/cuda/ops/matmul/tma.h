// Tensor maps, through which Hopper's copy engine cuts a product's operands into boxes.
#pragma once

#include "core/plans/matmul.h"
#include "cuda/runtime.h"

// For a and b, which are aligned to 16 bytes. Past their edges lie zeros; float32 arrives as tf32.
Status boxes_describe(const Device *device, const MatmulPlan *plan, CUtensorMap maps[2]);
