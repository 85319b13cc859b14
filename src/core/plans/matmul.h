// c = alpha·a·b + beta·c, for each of `batch` matrices.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "core/base/dtype.h"

typedef enum { PRECISION_FULL, PRECISION_TF32 } Precision;

// Element (row, column) lies at row·leading + column, or at column·leading + row when transposed.
// `leading` is at least the length of the contiguous side. `data` is aligned to one element only.
typedef struct {
  void *data;
  int64_t leading;
  int64_t batch_stride; // 0 where one matrix serves the whole batch
  bool transposed;
} Matrix;

// The dtype is a floating one, every size is at least 1, and alpha is not 0. `c` is not transposed,
// overlaps nothing, and must not be read when beta is 0 or there is a bias.
typedef struct {
  Dtype dtype;
  Precision precision;
  int64_t batch, m, n, k;
  double alpha, beta;
  Matrix a, b, c; // m×k, k×n, m×n
  void *bias;     // if given, a row of n that beta scales in place of every old row of c
} MatmulPlan;

// The largest power of two, up to 256, that divides the address of every contiguous side.
static inline uint32_t matrix_alignment(const Matrix *matrix, Dtype dtype) {
  uint64_t strides = (uint64_t)(matrix->leading | matrix->batch_stride) * dtype_size(dtype);
  uint64_t bits = (uintptr_t)matrix->data | strides | 256;
  return (uint32_t)(bits & -bits);
}

// Whether b is a's transpose in the same memory, as in XᵀX.
static inline bool matmul_is_gram(const MatmulPlan *plan) {
  return plan->a.data == plan->b.data && plan->m == plan->n && plan->a.leading == plan->b.leading &&
         plan->a.batch_stride == plan->b.batch_stride && plan->a.transposed != plan->b.transposed;
}
