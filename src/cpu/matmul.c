// Products through OpenBLAS. It takes 32-bit sizes and has no 16-bit floats, so whatever it cannot
// read in place goes through it in packed blocks.
#include <limits.h>

#include "core/base/library.h"
#include "core/plans/matmul.h"
#include "cpu/convert.h"
#include "cpu/operations.h"

enum { ROW_MAJOR = 101, NO_TRANSPOSE = 111, TRANSPOSE = 112 }; // as in cblas.h
enum { BLOCK = 1024 };

#define GEMM(name, Real)                                                                     \
  static void (*name)(int order, int a_form, int b_form, int m, int n, int k, Real alpha,    \
                      const Real *a, int a_leading, const Real *b, int b_leading, Real beta, \
                      Real *c, int c_leading)
GEMM(sgemm, float);
GEMM(dgemm, double);
#define GEMV(name, Real)                                                                     \
  static void (*name)(int order, int form, int rows, int columns, Real alpha, const Real *a, \
                      int leading, const Real *x, int x_stride, Real beta, Real *y, int y_stride)
GEMV(sgemv, float);
GEMV(dgemv, double);

// Fedora and RHEL give the plain name to a build that uses one thread.
static Library openblas = {
    "libopenblas.so.0",
    "Products on the CPU need OpenBLAS (Debian and Ubuntu: libopenblas0; Fedora and RHEL: "
    "openblas-threads)",
    (const Symbol[]){{"cblas_sgemm", &sgemm},
                     {"cblas_dgemm", &dgemm},
                     {"cblas_sgemv", &sgemv},
                     {"cblas_dgemv", &dgemv},
                     {NULL}},
    {"libopenblasp.so.0", "libopenblaso.so.0"}};

// A product with one row or column, for which gemm would pack the whole matrix first.
static void gemv(const MatmulPlan *p) {
  bool is_column = p->n == 1;
  const Matrix *matrix = is_column ? &p->a : &p->b, *vector = is_column ? &p->b : &p->a;
  bool turns = matrix->transposed == is_column;
  int outputs = (int)(is_column ? p->m : p->n), inner = (int)p->k,
      x_stride = vector->transposed == is_column ? 1 : (int)vector->leading,
      y_stride = is_column ? (int)p->c.leading : 1;
  // Some versions multiply what the result held by a beta of 0, which keeps a NaN.
  const double zero = 0;
  if (p->beta == 0) convert_elements(p->dtype, p->c.data, y_stride, p->dtype, &zero, 0, outputs);
#define CALL_GEMV(function, Real)                                                       \
  function(ROW_MAJOR, turns ? TRANSPOSE : NO_TRANSPOSE, turns ? inner : outputs,        \
           turns ? outputs : inner, (Real)p->alpha, matrix->data, (int)matrix->leading, \
           vector->data, x_stride, (Real)p->beta, p->c.data, y_stride)
  if (p->dtype == DTYPE_FLOAT32)
    CALL_GEMV(sgemv, float);
  else
    CALL_GEMV(dgemv, double);
}

static void gemm(const MatmulPlan *p) {
  if ((p->m == 1 || p->n == 1) && p->k > 0) {
    gemv(p);
    return;
  }
  int a_form = p->a.transposed ? TRANSPOSE : NO_TRANSPOSE,
      b_form = p->b.transposed ? TRANSPOSE : NO_TRANSPOSE;
#define CALL(function, Real)                                                                      \
  function(ROW_MAJOR, a_form, b_form, (int)p->m, (int)p->n, (int)p->k, (Real)p->alpha, p->a.data, \
           (int)p->a.leading, p->b.data, (int)p->b.leading, (Real)p->beta, p->c.data,             \
           (int)p->c.leading)
  if (p->dtype == DTYPE_FLOAT32)
    CALL(sgemm, float);
  else
    CALL(dgemm, double);
}

static bool is_direct(const MatmulPlan *plan) {
  const int64_t sizes[] = {plan->m,         plan->n,         plan->k,
                           plan->a.leading, plan->b.leading, plan->c.leading};
  for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++)
    if (sizes[i] > INT_MAX) return false;
  return plan->dtype == compute_dtype(plan->dtype);
}

static int64_t block_side(int64_t remaining) { return remaining < BLOCK ? remaining : BLOCK; }

typedef enum { PACK, UNPACK } Direction;

// Moves a rows×columns block, which starts at (row, column) of `whole`, to or from `packed`.
static Matrix move_block(Direction direction, Dtype dtype, Matrix whole, int64_t row,
                         int64_t column, int64_t rows, int64_t columns, void *packed) {
  Dtype working = compute_dtype(dtype);
  int64_t lines = whole.transposed ? columns : rows, length = whole.transposed ? rows : columns;
  int64_t first = whole.transposed ? column * whole.leading + row : row * whole.leading + column;
  for (int64_t line = 0; line < lines; line++) {
    void *outer = (char *)whole.data + (first + line * whole.leading) * dtype_size(dtype);
    void *inner = (char *)packed + line * length * dtype_size(working);
    if (direction == PACK)
      convert_elements(working, inner, 1, dtype, outer, 1, length);
    else
      convert_elements(dtype, outer, 1, working, inner, 1, length);
  }
  return (Matrix){packed, length, 0, whole.transposed};
}

static size_t block_bytes(const MatmulPlan *plan, int64_t rows, int64_t columns) {
  return block_side(rows) * block_side(columns) * dtype_size(compute_dtype(plan->dtype));
}

static void multiply_block(const MatmulPlan *plan, int64_t row, int64_t column, char *scratch) {
  char *a = scratch, *b = a + block_bytes(plan, plan->m, plan->k),
       *c = b + block_bytes(plan, plan->k, plan->n);
  MatmulPlan part = {compute_dtype(plan->dtype), .m = block_side(plan->m - row),
                     .n = block_side(plan->n - column), .alpha = plan->alpha, .beta = plan->beta};
  part.c = (Matrix){c, part.n};
  if (plan->beta != 0) move_block(PACK, plan->dtype, plan->c, row, column, part.m, part.n, c);
  for (int64_t depth = 0; depth < plan->k; depth += BLOCK) {
    part.k = block_side(plan->k - depth);
    part.a = move_block(PACK, plan->dtype, plan->a, row, depth, part.m, part.k, a);
    part.b = move_block(PACK, plan->dtype, plan->b, depth, column, part.k, part.n, b);
    gemm(&part);
    part.beta = 1;
  }
  move_block(UNPACK, plan->dtype, plan->c, row, column, part.m, part.n, c);
}

static void advance(Matrix *matrix, Dtype dtype) {
  matrix->data = (char *)matrix->data + matrix->batch_stride * dtype_size(dtype);
}

static Status matmul(const Launch *launch, const void *untyped) {
  TRY(library_load(&openblas));
  MatmulPlan plan = *(const MatmulPlan *)untyped;
  for (int64_t i = 0; i < plan.batch; i++) {
    if (is_direct(&plan)) {
      gemm(&plan);
    } else {
      for (int64_t row = 0; row < plan.m; row += BLOCK)
        for (int64_t column = 0; column < plan.n; column += BLOCK)
          multiply_block(&plan, row, column, launch->scratch);
    }
    advance(&plan.a, plan.dtype);
    advance(&plan.b, plan.dtype);
    advance(&plan.c, plan.dtype);
  }
  return STATUS_OK;
}

static Status prepare(const Device *device, const void *untyped, Preparation *preparation) {
  (void)device;
  const MatmulPlan *plan = untyped;
  if (plan->bias) return STATUS_DECLINED; // BLAS has no epilogue
  preparation->kernel = "openblas";
  if (!is_direct(plan))
    preparation->scratch_bytes = block_bytes(plan, plan->m, plan->k) +
                                 block_bytes(plan, plan->k, plan->n) +
                                 block_bytes(plan, plan->m, plan->n);
  return STATUS_OK;
}

const Operation cpu_matmul = {matmul, prepare};
