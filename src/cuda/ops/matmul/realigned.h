// A 16-bit product with one huge unaligned operand, such as the gradient of logits. Each panel of
// it is copied into alignment in turn, and multiplied by cuBLASLt.
#pragma once

#include "core/device/backend.h"
#include "cuda/ops/matmul/choice.h"

// Declines if cuBLASLt cannot do some panel.
Status realigned_scratch_bytes(const Device *device, const MatmulPlan *plan,
                               const MatmulChoice *choice, size_t *bytes);
Status realigned_run(const Launch *launch, const MatmulPlan *plan, const MatmulChoice *choice);
