// TMA descriptors, by which Hopper cuts a product's operands into boxes.
#pragma once

#include "cuda/ops/matmul/choice.h"
#include "cuda/runtime.h"

// For those of a and b that are aligned to 16 bytes. Past their edges lie zeros.
Status tma_describe(const Device *device, const MatmulPlan *plan, const MatmulChoice *choice,
                    CUtensorMap maps[2]);
