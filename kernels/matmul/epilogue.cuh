// The epilogue: from an entry's sum of products to what is stored in c.
#pragma once

#include "kernels/common/element.cuh"
#include "kernels/matmul/launchers.h"

template <typename Element> struct Strided {
  Element *data;
  int64_t batch_stride, row_stride, column_stride;

  static Strided of(const Matrix &matrix) {
    return {static_cast<Element *>(matrix.data), matrix.batch_stride, matrix.leading, 1};
  }
  __device__ Element &operator()(int64_t matrix, int64_t row, int64_t column) const {
    return data[matrix * batch_stride + row * row_stride + column * column_stride];
  }
  Strided transposed() const { return {data, batch_stride, column_stride, row_stride}; }
};

// Calls `function(Tag<Stored>{}, Tag<Result>{})` with the types of the operands and of c.
template <typename Function> auto with_product_types(const MatmulPlan &plan, Function function) {
  return with_float_dtype(plan.dtype, [&](auto stored) {
    using Stored = typename decltype(stored)::Type;
    return plan.widens ? function(stored, Tag<Compute<Stored>>{}) : function(stored, stored);
  });
}

// `Result` need not be the operands' type.
template <typename Result> struct Epilogue {
  using Value = Compute<Result>;
  Strided<Result> c;
  Strided<const Result> addend; // c itself, or a bias that every row shares
  Value alpha, beta;

  static Epilogue of(const MatmulPlan &plan) {
    auto c = Strided<Result>::of(plan.c);
    Strided<const Result> addend = {c.data, c.batch_stride, c.row_stride, 1};
    if (plan.bias) addend = {static_cast<const Result *>(plan.bias), 0, 0, 1};
    return {c, addend, static_cast<Value>(plan.alpha), static_cast<Value>(plan.beta)};
  }
  Epilogue transposed() const { return {c.transposed(), addend.transposed(), alpha, beta}; }

  __device__ bool is_identity() const { return alpha == 1 && beta == 0; }
  __device__ Value combine(Value sum, Value added) const {
    return beta == 0 ? alpha * sum : fma(beta, added, alpha * sum);
  }

  __device__ void store(int64_t matrix, int64_t row, int64_t column, Value sum) const {
    Value added = beta == 0 ? 0 : static_cast<Value>(addend(matrix, row, column));
    c(matrix, row, column) = static_cast<Result>(combine(sum, added));
  }
};
