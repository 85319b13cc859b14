// c = alpha·a·b + beta·c, for each of `batch` matrices.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "core/plans/map.h"

typedef enum { PRECISION_FULL, PRECISION_TF32 } Precision;

// Element (row, column) lies at row·leading + column, or at column·leading + row when transposed.
// `leading` is at least the length of the contiguous side. `data` is aligned to one element only.
typedef struct {
  void *data;
  int64_t leading;
  int64_t batch_stride; // 0 where one matrix serves the whole batch
  bool transposed;
} Matrix;

// The operations that may follow a product in its own kernel.
// clang-format off
#define MATMUL_STEPS(X) \
  X(add) X(mul) \
  X(relu) X(gelu) X(geluTanh) X(silu) \
  X(reluGradient) X(geluGradient) X(geluTanhGradient) X(siluGradient)
// clang-format on

// result = op(c, other), with a scale of 1 and the bits of a separate map. All three are m×n, of
// one dtype, and not transposed. Any two are the very same elements or do not overlap, and `result`
// overlaps no operand. Where `result` is c, the product itself is not kept; where it is not,
// `other` is not c either.
typedef struct {
  MapOp op;
  Matrix result; // no data where there is no step
  Matrix other;  // no data where the operation has one input
} MatmulStep;

// Large float32 products first pack each operand. Products that read the same unchanged lines can
// share that work, through memory of `packing_bytes`, aligned to 256.
typedef struct {
  void *data;     // where the operand's packed lines go; NULL for scratch
  bool is_filled; // by an earlier product, so that this one only reads it
  void *turned;   // if given, and not `is_filled`, it is filled too, for the `turned_lines`
} MatmulPacking;

// The dtype is a floating one, every size is at least 1, and alpha is not 0. `c` is not transposed,
// overlaps nothing, and must not be read when beta is 0 or there is a bias. A backend declines a
// bias, a step or a packing that its kernel lacks, or that would be quicker apart.
typedef struct {
  Dtype dtype;
  Precision precision;
  int64_t batch, m, n, k;
  double alpha, beta;
  Matrix a, b, c; // m×k, k×n, m×n
  void *bias;     // if given, a row of n that beta scales in place of every old row of c
  bool widens;    // the operands have 16 bits, and c is float32. Then there is no bias or step.
  MatmulStep step;
  MatmulPacking packings[2]; // of a and of b
} MatmulPlan;

static inline Dtype matmul_result_dtype(const MatmulPlan *plan) {
  return plan->widens ? DTYPE_FLOAT32 : plan->dtype;
}

static inline bool matmul_can_step(MapOp op) {
#define IS_STEP(name) op == MAP_##name ||
  return MATMUL_STEPS(IS_STEP) false;
#undef IS_STEP
}

// Whether running the plan twice would differ from running it once.
static inline bool matmul_updates(const MatmulPlan *plan) {
  return (plan->beta != 0 && !plan->bias) ||
         (plan->step.other.data && plan->step.other.data == plan->step.result.data);
}

// The largest power of two, up to 256, that divides the address of every contiguous side.
static inline uint32_t matrix_alignment(const Matrix *matrix, Dtype dtype) {
  uint64_t strides = (uint64_t)(matrix->leading | matrix->batch_stride) * dtype_size(dtype);
  uint64_t bits = (uintptr_t)matrix->data | strides | 256;
  return (uint32_t)(bits & -bits);
}

// The part that begins at that place in matrix number `index`. An absent matrix stays so.
static inline Matrix matrix_from(Matrix matrix, Dtype dtype, int64_t index, int64_t row,
                                 int64_t column) {
  int64_t offset =
      index * matrix.batch_stride +
      (matrix.transposed ? column * matrix.leading + row : row * matrix.leading + column);
  if (matrix.data) matrix.data = (char *)matrix.data + offset * (int64_t)dtype_size(dtype);
  return matrix;
}

// What remains of the product from that matrix, row, column and step of k on.
static inline MatmulPlan matmul_part(const MatmulPlan *plan, int64_t index, int64_t row,
                                     int64_t column, int64_t start) {
  MatmulPlan part = *plan;
  part.batch -= index, part.m -= row, part.n -= column, part.k -= start;
  part.a = matrix_from(plan->a, plan->dtype, index, row, start);
  part.b = matrix_from(plan->b, plan->dtype, index, start, column);
  part.c = matrix_from(plan->c, matmul_result_dtype(plan), index, row, column);
  part.step.result = matrix_from(plan->step.result, plan->dtype, index, row, column);
  part.step.other = matrix_from(plan->step.other, plan->dtype, index, row, column);
  if (plan->bias) part.bias = (char *)plan->bias + column * (int64_t)dtype_size(plan->dtype);
  return part;
}

// Whether b is a's transpose in the same memory, as in XᵀX.
static inline bool matmul_is_gram(const MatmulPlan *plan) {
  return plan->a.data == plan->b.data && plan->m == plan->n && plan->a.leading == plan->b.leading &&
         plan->a.batch_stride == plan->b.batch_stride && plan->a.transposed != plan->b.transposed;
}

// The rows of a or the columns of b. It has no padding, and equal ones pack alike.
typedef struct {
  void *data;
  int64_t matrices, batch_stride, count, line_stride, length, stride;
} MatmulLines;

static inline MatmulLines matmul_lines(const MatmulPlan *plan, int side) {
  const Matrix *matrix = side ? &plan->b : &plan->a;
  bool is_along = matrix->transposed == (side == 1);
  MatmulLines lines = {matrix->data,
                       matrix->batch_stride ? plan->batch : 1,
                       matrix->batch_stride,
                       side ? plan->n : plan->m,
                       is_along ? matrix->leading : 1,
                       plan->k,
                       is_along ? 1 : matrix->leading};
  return lines;
}

// The lines that run the other way through the same matrices.
static inline MatmulLines turned_lines(MatmulLines lines) {
  MatmulLines turned = {lines.data,   lines.matrices, lines.batch_stride, lines.length,
                        lines.stride, lines.count,    lines.line_stride};
  return turned;
}

// Strips of 128 lines, with 256 bytes for each 64 entries of a line and 16 more for each 512.
static inline size_t packing_bytes(MatmulLines lines) {
  return (size_t)(lines.matrices * ((lines.count + 127) / 128 * 128) *
                  ((lines.length + 63) / 64 * 256 + (lines.length + 511) / 512 * 16));
}

static inline bool matmul_shares_packing(const MatmulPlan *plan) {
  const MatmulPacking *a = &plan->packings[0], *b = &plan->packings[1];
  return a->data || a->turned || b->data || b->turned;
}
