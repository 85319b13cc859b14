// Matrix products of tensors with any strides.
#pragma once

#include "core/plans/matmul.h"
#include "core/tensor/tensor.h"

// result = beta·addend + alpha·a·b.
//
// A vector `a` is a row and a vector `b` a column, and that dimension is left out of the result
// unless it is the only one. Dimensions before the last two are a batch; an operand without them,
// or with a size of 1 there, serves the whole batch.
typedef struct {
  const Tensor *a, *b;
  const Tensor *addend; // expanded, unless it is the result; may be NULL when beta is 0
  double alpha, beta;
  Precision precision;
  bool widens; // 16-bit operands give float32, which the addend is too
} Product;

// `result` is as in core/tensor/result.h.
Status tensor_matmul(Tensor *result, const Product *product);
// Checks the operands and the addend, and does nothing.
Status tensor_matmul_check(const Tensor *result, const Product *product);
// The name of the kernel that would compute the product into a new tensor.
Status tensor_matmul_kernel(const Product *product, const char **name);
