// The best way for each kernel to do a product, and the microseconds that it would take.
#pragma once

#include "cuda/ops/matmul/choice.h"

#define MOST_GRID_LAYERS 65535

typedef struct {
  MatmulChoice choice;
  double time; // infinite where the kernel cannot do it
} Estimate;

// For `sliced`, `tiled`, `general` and `thin`, which take a thin result's short side as their rows.
Estimate estimate_turned(MatmulKernel kernel, const MatmulPlan *plan, const MatmulResources *gpu);
Estimate estimate_lean(const MatmulPlan *plan, const MatmulResources *gpu);
Estimate estimate_shallow(const MatmulPlan *plan, const MatmulResources *gpu);
Estimate estimate_wide(const MatmulPlan *plan, const MatmulResources *gpu);
Estimate estimate_split(const MatmulPlan *plan, const MatmulResources *gpu);
// For `split` and `aligned`. It gives cuBLAS where no panel is small enough.
MatmulChoice in_panels(MatmulKernel kernel, const MatmulPlan *plan);

static inline Estimate quicker(Estimate first, Estimate second) {
  return second.time < first.time ? second : first;
}

static inline double pieces(int64_t size, int64_t piece) {
  if (size <= piece) return 1; // spares the smallest products a division
  int64_t count = (size + piece - 1) / piece;
  return (double)count;
}

static inline double tiles(const MatmulChoice *panel, int64_t rows, int64_t columns) {
  return (double)panel->batch * pieces(panel->m, rows) * pieces(panel->n, columns);
}

static inline double multiply_adds(const MatmulPlan *plan) {
  return (double)plan->batch * (double)plan->m * (double)plan->n * (double)plan->k;
}

static inline MatmulChoice whole(MatmulKernel kernel, const MatmulPlan *plan) {
  return (MatmulChoice){kernel, plan->batch, plan->m, plan->n, {plan->k}};
}

static inline int64_t share_of(int64_t size, int64_t shares, int64_t multiple) {
  return (int64_t)pieces(size, shares * multiple) * multiple;
}

static inline bool is_aligned(const MatmulPlan *plan, const Matrix *matrix, uint32_t bytes) {
  return matrix_alignment(matrix, plan->dtype) >= bytes;
}

static inline bool operands_are_aligned(const MatmulPlan *plan, uint32_t bytes) {
  return is_aligned(plan, &plan->a, bytes) && is_aligned(plan, &plan->b, bytes);
}

static inline bool runs_along_k(const MatmulPlan *plan, int side) {
  return side ? plan->b.transposed : !plan->a.transposed;
}

// Whether all of the rows of a, or of the columns of b, come in aligned vectors.
static inline bool is_in_vectors(const MatmulPlan *plan, int side) {
  const Matrix *matrix = side ? &plan->b : &plan->a;
  return is_aligned(plan, matrix, 16) &&
         (runs_along_k(plan, side) ? plan->k * (int64_t)dtype_size(plan->dtype) % 16
                                   : (side ? plan->n : plan->m) % 4) == 0;
}

static inline double megabytes(const MatmulPlan *plan, int64_t rows, int64_t columns) {
  return 4e-6 * (double)plan->batch * (double)rows * (double)columns;
}

static inline double memory_time(const MatmulPlan *plan, double per_megabyte_read) {
  return per_megabyte_read * megabytes(plan, plan->m + plan->n, plan->k) +
         0.42 * megabytes(plan, plan->m, plan->n);
}
