// The matrix product on a GPU.
#include "cuda/operations.h"
#include "cuda/ops/matmul/blas.h"
#include "cuda/ops/matmul/choice.h"
#include "cuda/ops/matmul/tma.h"
#include "cuda/runtime.h"
#include "kernels/common/retry.h"
#include "kernels/matmul/launchers.h"

static bool packs(MatmulKernel kernel) {
  return kernel == KERNEL_SPLIT || kernel == KERNEL_ALIGNED;
}

static bool reads_boxes(MatmulKernel kernel) {
  return kernel == KERNEL_DIRECT || kernel == KERNEL_PAIRED || kernel == KERNEL_TF32;
}

static bool runs_hopper_code(const Device *device) {
  enum { UNASKED, YES, NO };
  static atomic_int answers[MAX_GPUS + 1];
  if (answers[device->index] == UNASKED) {
    CUDA_SCOPE previous = NULL;
    if (cuda_enter(device, &previous) != STATUS_OK) return false;
    answers[device->index] = matmul_packed_is_built() ? YES : NO;
  }
  return answers[device->index] == YES;
}

static MatmulChoice choose(const Device *device, const MatmulPlan *plan, bool has_scratch) {
  const CudaDevice *gpu = cuda_device(device);
  MatmulResources resources = {gpu->capability, gpu->multiprocessors, gpu->capability == 90,
                               gpu->has_fast_float64, has_scratch};
  MatmulChoice choice = matmul_choose(plan, resources);
  // Finding out may load those kernels, so it waits until they are wanted.
  bool needs_hopper_code = packs(choice.kernel) || reads_boxes(choice.kernel);
  if (!needs_hopper_code || runs_hopper_code(device)) return choice;
  resources.runs_hopper_code = false;
  return matmul_choose(plan, resources);
}

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

static void move(Matrix *matrix, Dtype dtype, int64_t index, int64_t row, int64_t column) {
  int64_t offset =
      matrix->transposed ? column * matrix->leading + row : row * matrix->leading + column;
  matrix->data =
      (char *)matrix->data + (index * matrix->batch_stride + offset) * (int64_t)dtype_size(dtype);
}

static MatmulPlan panel_at(const MatmulPlan *plan, const MatmulChoice *choice, int64_t index,
                           int64_t row, int64_t column) {
  if (!packs(choice->kernel)) return *plan;
  MatmulPlan panel = *plan;
  panel.batch = least(choice->batch, plan->batch - index);
  panel.m = least(choice->m, plan->m - row);
  panel.n = least(choice->n, plan->n - column);
  move(&panel.a, plan->dtype, index, row, 0);
  move(&panel.b, plan->dtype, index, 0, column);
  move(&panel.c, plan->dtype, index, row, column);
  return panel;
}

// Scratch holds the packed operands, if any, and then the sums of the sections, if several.
static size_t packed_bytes(const MatmulPlan *panel, const MatmulChoice *choice) {
  return packs(choice->kernel) ? matmul_packed_scratch_bytes(panel) : 0;
}

static size_t section_bytes(const MatmulPlan *panel, const MatmulChoice *choice) {
  if (choice->section_length == panel->k) return 0;
  int64_t sections = (panel->k + choice->section_length - 1) / choice->section_length;
  size_t size = panel->dtype == DTYPE_FLOAT64 ? sizeof(double) : sizeof(float);
  return (size_t)(panel->batch * sections * panel->m * panel->n) * size;
}

typedef struct {
  MatmulChoice choice;
  BlasMethod method;
} Prepared;
_Static_assert(sizeof(Prepared) <= sizeof((Preparation){0}.choice), "it must fit");

static Status prepare(const Device *device, const void *untyped, Preparation *preparation) {
  const MatmulPlan *plan = untyped;
  Prepared *prepared = (Prepared *)preparation->choice;
  MatmulChoice *choice = &prepared->choice;
  *choice = choose(device, plan, !preparation->without_scratch);
  preparation->kernel = matmul_kernel_name(choice->kernel);
  bool reads_bias = (choice->kernel == KERNEL_SLICED || choice->kernel == KERNEL_TILED) &&
                    choice->section_length == plan->k;
  if (plan->bias && !reads_bias) return STATUS_DECLINED;
  if (choice->kernel == KERNEL_CUBLAS) {
    BlasMethod *method = &prepared->method;
    TRY(blas_find(device, plan, !choice->avoids_workspace, method));
    if (method->workspace_bytes && preparation->without_scratch) {
      method->exists = false;
      if (plan->dtype != DTYPE_FLOAT32 || plan->precision != PRECISION_FULL)
        TRY(blas_find(device, plan, false, method));
    }
    if (method->exists) preparation->scratch_bytes = method->workspace_bytes;
    if (!method->exists) choice->kernel = KERNEL_GENERAL;
    return STATUS_OK;
  }
  MatmulPlan largest = panel_at(plan, choice, 0, 0, 0);
  preparation->scratch_bytes = packed_bytes(&largest, choice) + section_bytes(&largest, choice);
  return STATUS_OK;
}

static cudaError_t run_panel(const MatmulPlan *panel, const MatmulChoice *choice,
                             const MatmulQueue *queue) {
  static cudaError_t (*const launchers[])(const MatmulPlan *, const MatmulQueue *) = {
      [KERNEL_SPLIT] = matmul_packed,  [KERNEL_ALIGNED] = matmul_packed,
      [KERNEL_DIRECT] = matmul_direct, [KERNEL_PAIRED] = matmul_paired,
      [KERNEL_TF32] = matmul_tf32,     [KERNEL_SLICED] = matmul_sliced,
      [KERNEL_TILED] = matmul_tiled,   [KERNEL_GENERAL] = matmul_general};
  if (choice->section_length == panel->k) return launchers[choice->kernel](panel, queue);

  MatmulPlan sections = *panel;
  sections.alpha = 1;
  sections.beta = 0;
  sections.c =
      (Matrix){(char *)queue->scratch + packed_bytes(panel, choice), panel->n, panel->m * panel->n};
  cudaError_t error = launchers[choice->kernel](&sections, queue);
  return error ? error : matmul_add_sections(panel, queue, sections.c.data);
}

static Status run_own(const Launch *launch, const MatmulPlan *plan, const MatmulChoice *choice) {
  const CudaDevice *gpu = cuda_device(launch->device);
  CUtensorMap boxes[2];
  if (reads_boxes(choice->kernel)) TRY(boxes_describe(launch->device, plan, boxes));
  MatmulQueue queue = {launch->stream,  gpu->ordinal,           gpu->multiprocessors,
                       launch->scratch, choice->section_length, boxes};
  for (int64_t index = 0; index < plan->batch; index += choice->batch)
    for (int64_t row = 0; row < plan->m; row += choice->m)
      for (int64_t column = 0; column < plan->n; column += choice->n) {
        MatmulPlan panel = panel_at(plan, choice, index, row, column);
        cudaError_t error = run_panel(&panel, choice, &queue);
        if (plan->beta != 0 && (index | row | column) != 0) error = without_retry(error);
        TRY(cuda_check(launch->device, error, "starting a matrix product"));
      }
  return STATUS_OK;
}

static Status run(const Launch *launch, const void *plan) {
  const Prepared *prepared = (const Prepared *)launch->preparation->choice;
  return prepared->choice.kernel == KERNEL_CUBLAS ? blas_run(launch, plan, &prepared->method)
                                                  : run_own(launch, plan, &prepared->choice);
}

const Operation cuda_matmul = {run, prepare, .scratch_is_optional = true};
