// Reductions of tensors. Dimensions count from 0 and are in range; results are as in
// core/tensor/result.h.
#pragma once

#include "core/ops/dimensions.h"

typedef enum {
  REDUCE_SUM,
  REDUCE_PRODUCT,
  REDUCE_MIN,
  REDUCE_MAX,
  REDUCE_ALL,
  REDUCE_ANY,
  REDUCE_MEAN, // from here on, for floats only
  REDUCE_VARIANCE,
  REDUCE_DEVIATION,
  REDUCE_NORM,
  REDUCE_LOG_SUM_EXP,
} ReduceOp;

typedef struct {
  ReduceOp op;
  const Tensor *input;
  bool biased;               // a variance divides by n, not n - 1
  double power;              // of a norm
  const Dtype *result_dtype; // for floats, if not the input's
  Dimensions also; // that `tensor_reduce_along` reduces: only on a GPU, and not for an extreme
} Reduction;

// The value has the precision of float64 or int64, whatever the input's dtype.
Status tensor_reduce(const Reduction *reduction, Scalar *value);
// `positions` is NULL, except for the minimum and maximum.
Status tensor_reduce_along(Tensor *result, Tensor *positions, const Reduction *reduction,
                           int dimension);

Status tensor_dot(const Tensor *a, const Tensor *b, Scalar *value);
Status tensor_distance(const Tensor *a, const Tensor *b, double power, Scalar *value);
Status tensor_equal(const Tensor *a, const Tensor *b, bool *equal);
Status tensor_trace(const Tensor *matrix, Scalar *value);
// Scales down each slice across the dimension whose norm is above `limit`.
Status tensor_renorm(Tensor *result, const Tensor *input, double power, int dimension,
                     double limit);

// Opens a result for sums or products of the input's elements: integers give int64, so that they
// do not wrap.
Status result_open_totals(Tensor *out, const Tensor *result, const Tensor *input,
                          const Shape *shape);
