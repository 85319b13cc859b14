// Products through OpenBLAS. It takes 32-bit sizes and has no 16-bit floats, so whatever it cannot
// read in place goes through it in packed blocks.
#include <limits.h>

#include "core/plans/matmul.h"
#include "cpu/blas.h"
#include "cpu/convert.h"
#include "cpu/operations.h"

enum { BLOCK = 1024 };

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
  MatmulPlan part = {compute_dtype(plan->dtype),     .batch = 1,
                     .m = block_side(plan->m - row), .n = block_side(plan->n - column),
                     .alpha = plan->alpha,           .beta = plan->beta};
  part.c = (Matrix){c, part.n};
  Dtype result = matmul_result_dtype(plan);
  if (plan->beta != 0) move_block(PACK, result, plan->c, row, column, part.m, part.n, c);
  for (int64_t depth = 0; depth < plan->k; depth += BLOCK) {
    part.k = block_side(plan->k - depth);
    part.a = move_block(PACK, plan->dtype, plan->a, row, depth, part.m, part.k, a);
    part.b = move_block(PACK, plan->dtype, plan->b, depth, column, part.k, part.n, b);
    blas_multiply(&part);
    part.beta = 1;
  }
  move_block(UNPACK, result, plan->c, row, column, part.m, part.n, c);
}

static void multiply(MatmulPlan plan, char *scratch) {
  if (is_direct(&plan)) {
    blas_multiply(&plan);
    return;
  }
  for (int64_t i = 0; i < plan.batch; i++) {
    for (int64_t row = 0; row < plan.m; row += BLOCK)
      for (int64_t column = 0; column < plan.n; column += BLOCK)
        multiply_block(&plan, row, column, scratch);
    plan.a = matrix_from(plan.a, plan.dtype, 1, 0, 0);
    plan.b = matrix_from(plan.b, plan.dtype, 1, 0, 0);
    plan.c = matrix_from(plan.c, matmul_result_dtype(&plan), 1, 0, 0);
  }
}

static size_t all_block_bytes(const MatmulPlan *plan) {
  if (is_direct(plan)) return 0;
  return block_bytes(plan, plan->m, plan->k) + block_bytes(plan, plan->k, plan->n) +
         block_bytes(plan, plan->m, plan->n);
}

// Whether the product would overwrite the step's other input, and so goes to scratch.
static bool is_diverted(const MatmulPlan *plan) { return plan->step.other.data == plan->c.data; }

static Status take_step(const Launch *launch, const MatmulPlan *plan) {
  const Matrix *operands[] = {&plan->step.result, &plan->c, &plan->step.other};
  MapPlan map = {plan->step.op, plan->dtype, plan->dtype, .scale = {1, 1},
                 .walk = {3, plan->batch * plan->m * plan->n, {plan->batch, plan->m, plan->n}}};
  for (int i = 0; i < 3 && operands[i]->data; i++) {
    int64_t *stride = map.walk.stride[i];
    stride[0] = operands[i]->batch_stride, stride[1] = operands[i]->leading, stride[2] = 1;
    map.walk.data[i] = operands[i]->data;
  }
  return cpu_map.run(launch, &map);
}

static Status matmul(const Launch *launch, const void *untyped) {
  TRY(blas_load());
  MatmulPlan plan = *(const MatmulPlan *)untyped;
  if (plan.step.result.data && is_diverted(&plan))
    plan.c = (Matrix){(char *)launch->scratch + all_block_bytes(&plan), plan.n, plan.m * plan.n};
  multiply(plan, launch->scratch);
  return plan.step.result.data ? take_step(launch, &plan) : STATUS_OK;
}

static Status prepare(const Device *device, const void *untyped, Preparation *preparation) {
  (void)device;
  const MatmulPlan *plan = untyped;
  if (plan->bias || matmul_shares_packing(plan)) return STATUS_DECLINED; // BLAS has neither
  preparation->kernel = "openblas";
  preparation->scratch_bytes = all_block_bytes(plan);
  if (!plan->step.result.data || !is_diverted(plan)) return STATUS_OK;
  if (plan->beta != 0) return STATUS_DECLINED;
  preparation->scratch_bytes += (size_t)(plan->batch * plan->m * plan->n) * dtype_size(plan->dtype);
  return STATUS_OK;
}

const Operation cpu_matmul = {matmul, prepare};
