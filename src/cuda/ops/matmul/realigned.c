#include "cuda/ops/matmul/realigned.h"

#include "core/base/counts.h"
#include "cuda/ops/matmul/blas.h"
#include "cuda/runtime.h"
#include "kernels/matmul/launchers.h"

// Scratch holds a panel's copy, then the float32 sums if a 16-bit result's k is cut, and then
// cuBLAS's workspace.
typedef struct {
  MatmulPlan product;
  Matrix source, copy;
  int64_t runs, length; // of the copy
  size_t sums_at, workspace_at;
} Panel;

static int64_t rounded(int64_t size, int64_t multiple) {
  return (size + multiple - 1) / multiple * multiple;
}

static bool cuts_k(const MatmulPlan *plan, const MatmulChoice *choice) {
  return choice->tiling.split_length < plan->k;
}
static bool keeps_sums(const MatmulPlan *plan, const MatmulChoice *choice) {
  return cuts_k(plan, choice) && !plan->widens;
}

// Makes the panel that begins at `*done` along the size that is cut, and moves that on. Returns
// false past the last one.
static bool next_panel(const MatmulPlan *plan, const MatmulChoice *choice, int64_t *done,
                       char *scratch, Panel *panel) {
  enum { M, N, K } cut = cuts_k(plan, choice) ? K : choice->n < plan->n ? N : M;
  int64_t start = *done, depth = choice->tiling.split_length;
  if (start == (int64_t[]){plan->m, plan->n, plan->k}[cut]) return false;
  MatmulPlan *product = &panel->product;
  *product = matmul_part(plan, 0, cut == M ? start : 0, cut == N ? start : 0, cut == K ? start : 0);
  int64_t *size = (int64_t *[]){&product->m, &product->n, &product->k}[cut];
  *size = least(*size, (int64_t[]){choice->m, choice->n, depth}[cut]);
  // cuBLAS's best kernels want whole vectors, so what is over makes a panel of its own.
  if (*size > 8) *size -= *size % 8;
  *done += *size;

  bool is_b = matrix_alignment(&plan->a, plan->dtype) >= 16;
  Matrix *operand = is_b ? &product->b : &product->a;
  bool is_along_k = operand->transposed == is_b;
  int64_t lines = is_b ? product->n : product->m, most_lines = is_b ? choice->n : choice->m;
  panel->runs = is_along_k ? lines : product->k, panel->length = is_along_k ? product->k : lines;
  panel->source = *operand;
  panel->copy = *operand =
      (Matrix){scratch, rounded(is_along_k ? depth : most_lines, 64), 0, operand->transposed};
  panel->sums_at =
      (size_t)rounded(2 * panel->copy.leading * (is_along_k ? most_lines : depth), 256);
  panel->workspace_at = panel->sums_at;
  if (keeps_sums(plan, choice)) {
    panel->workspace_at += (size_t)rounded(4 * plan->m * plan->n, 256);
    product->c = (Matrix){scratch + panel->sums_at, plan->n};
    product->widens = true, product->alpha = 1, product->beta = 0, product->bias = NULL;
  }
  if (cut == K && start > 0) product->beta = 1;
  return true;
}

Status realigned_scratch_bytes(const Device *device, const MatmulPlan *plan,
                               const MatmulChoice *choice, size_t *bytes) {
  static _Alignas(256) char like_scratch[256];
  Panel panel;
  *bytes = 0;
  for (int64_t done = 0; next_panel(plan, choice, &done, like_scratch, &panel);) {
    BlasMethod method;
    TRY(blas_find(device, &panel.product, true, &method));
    if (!method.exists) return STATUS_DECLINED;
    size_t needed = panel.workspace_at + method.workspace_bytes;
    if (needed > *bytes) *bytes = needed;
  }
  return STATUS_OK;
}

static Status multiply_panel(Launch launch, const Panel *panel) {
  BlasMethod method;
  TRY(blas_find(launch.device, &panel->product, true, &method));
  TRY(cuda_check(
      launch.device,
      matmul_realign(&panel->copy, &panel->source, panel->runs, panel->length, launch.stream),
      "aligning a product's operand"));
  launch.scratch = (char *)launch.scratch + panel->workspace_at;
  return blas_run(&launch, &panel->product, &method);
}

Status realigned_run(const Launch *launch, const MatmulPlan *plan, const MatmulChoice *choice) {
  Panel panel = {0};
  for (int64_t i = 0, done = 0; next_panel(plan, choice, &done, launch->scratch, &panel); i++) {
    Status status = multiply_panel(*launch, &panel);
    // The caller would try again, and add the earlier panels twice.
    if (status == STATUS_OUT_OF_MEMORY && i > 0 && matmul_updates(plan)) return STATUS_FAILED;
    TRY(status);
  }
  if (!keeps_sums(plan, choice)) return STATUS_OK;
  MatmulQueue one_split = {launch->stream, .tiling = {plan->k}};
  return cuda_check(launch->device, matmul_reduce_splits(plan, &one_split, panel.product.c.data),
                    "finishing a matrix product");
}
