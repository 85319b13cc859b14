// Broadcasting: the rule for the shapes of elementwise operands. docs/elementwise.md has a table.
//
// These only judge shapes. `tensor_conform` then gives each operand the one that was found.
#pragma once

#include "core/tensor/tensor.h"

// The shape of a result that is not one of the operands. There is at least one of those.
Status broadcast_shape(Shape *shape, const Tensor *const *operands, int count);
// Whether the operands fit the first, which keeps its shape.
Status check_broadcast_in_place(const Tensor *const *operands, int count);

static inline Status check_operand_fits(const Tensor *target, const Tensor *operand) {
  return check_broadcast_in_place((const Tensor *[]){target, operand}, 2);
}
