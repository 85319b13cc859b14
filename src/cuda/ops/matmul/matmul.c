// The matrix product on a GPU.
#include <pthread.h>
#include <string.h>

#include "core/base/counts.h"
#include "cuda/operations.h"
#include "cuda/ops/matmul/blas.h"
#include "cuda/ops/matmul/choice.h"
#include "cuda/ops/matmul/realigned.h"
#include "cuda/ops/matmul/tma.h"
#include "cuda/runtime.h"
#include "kernels/common/retry.h"
#include "kernels/matmul/launchers.h"

static bool packs(MatmulKernel kernel) {
  return kernel == KERNEL_SPLIT || kernel == KERNEL_ALIGNED;
}

static bool uses_tma(MatmulKernel kernel) {
  return kernel == KERNEL_DIRECT || kernel == KERNEL_TF32 || kernel == KERNEL_WIDE ||
         kernel == KERNEL_SPLIT;
}

static bool needs_sm90_code(const MatmulChoice *choice) {
  MatmulKernel kernel = choice->kernel;
  return packs(kernel) || uses_tma(kernel) || kernel == KERNEL_GEMV || kernel == KERNEL_SHALLOW ||
         choice->tiling.clustered;
}

// Asks the current device what it runs.
static cudaError_t examine(int ordinal, MatmulResources *resources) {
  cudaError_t error = matmul_sm90_is_built(&resources->runs_sm90_code);
  for (int size = 2; !error && resources->runs_sm90_code && size <= MATMUL_LARGEST_CLUSTER; size++)
    error = matmul_wide_clusters(ordinal, size, &resources->clusters[size]);
  return error;
}

// Examining a device loads its largest kernels, so that waits until one is wanted.
static Status choose_anew(const Device *device, const MatmulPlan *plan, bool has_scratch,
                          MatmulChoice *choice) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  static MatmulResources cache[MAX_GPUS + 1];
  static atomic_bool is_cached[MAX_GPUS + 1];
  const CudaDevice *gpu = cuda_device(device);
  MatmulResources resources = {gpu->capability, gpu->multiprocessors, gpu->capability == 90,
                               gpu->has_fast_float64, has_scratch};
  if (!is_cached[device->index]) {
    for (int size = 2; size <= MATMUL_LARGEST_CLUSTER; size++)
      resources.clusters[size] = gpu->multiprocessors / size;
    *choice = matmul_choose(plan, &resources);
    if (!needs_sm90_code(choice)) return STATUS_OK;
    CUDA_ENTER(device);
    TRY(cuda_check(device, examine(gpu->ordinal, &resources), "loading the product's kernels"));
    pthread_mutex_lock(&lock);
    if (!is_cached[device->index]) cache[device->index] = resources;
    is_cached[device->index] = true;
    pthread_mutex_unlock(&lock);
  }
  resources = cache[device->index];
  resources.has_scratch = has_scratch;
  *choice = matmul_choose(plan, &resources);
  return STATUS_OK;
}

// Everything that the choice depends on. It has no padding, so its bytes compare.
typedef struct {
  int64_t batch, m, n, k, leading[3];
  uint16_t alignment[3];
  uint8_t transposed[3], device, dtype, precision, widens, is_gram, has_scratch, unused;
} ChoiceKey;
_Static_assert(sizeof(ChoiceKey) == 72 && MAX_GPUS <= UINT8_MAX, "its fields must fill it");

// Comparing the estimates takes as long as a quarter of a launch.
static Status choose(const Device *device, const MatmulPlan *plan, bool has_scratch,
                     MatmulChoice *choice) {
  enum { SLOT_BITS = 5 };
  static _Thread_local struct Slot {
    ChoiceKey key;
    MatmulChoice choice;
  } slots[1 << SLOT_BITS];
  ChoiceKey key = {plan->batch,
                   plan->m,
                   plan->n,
                   plan->k,
                   .device = device->index,
                   .dtype = plan->dtype,
                   .precision = plan->precision,
                   .widens = plan->widens,
                   .is_gram = matmul_is_gram(plan),
                   .has_scratch = has_scratch};
  const Matrix *matrices[] = {&plan->a, &plan->b, &plan->c};
  for (int i = 0; i < 3; i++) {
    key.leading[i] = matrices[i]->leading, key.transposed[i] = matrices[i]->transposed;
    key.alignment[i] =
        matrix_alignment(matrices[i], i == 2 ? matmul_result_dtype(plan) : plan->dtype);
  }
  uint64_t sizes = ((uint64_t)plan->m * 8191 + (uint64_t)plan->n) * 8191 + (uint64_t)plan->k;
  struct Slot *slot = &slots[sizes * 0x9e3779b97f4a7c15U >> (64 - SLOT_BITS)];
  if (memcmp(&slot->key, &key, sizeof key) != 0) {
    TRY(choose_anew(device, plan, has_scratch, choice));
    *slot = (struct Slot){key, *choice};
  }
  *choice = slot->choice;
  return STATUS_OK;
}

static bool has_partials(const MatmulPlan *plan, const MatmulChoice *choice) {
  return choice->tiling.split_length < plan->k && !choice->tiling.clustered;
}

static int64_t pieces(int64_t size, int64_t piece) { return (size + piece - 1) / piece; }

static int64_t panel_count(const MatmulPlan *plan, const MatmulChoice *choice) {
  if (!packs(choice->kernel)) return 1;
  return pieces(plan->batch, choice->batch) * pieces(plan->m, choice->m) *
         pieces(plan->n, choice->n);
}

static MatmulPlan panel_at(const MatmulPlan *plan, const MatmulChoice *choice, int64_t number) {
  if (!packs(choice->kernel)) return *plan;
  int64_t down = pieces(plan->m, choice->m), across = pieces(plan->n, choice->n);
  int64_t index = number / across / down * choice->batch;
  int64_t row = number / across % down * choice->m, column = number % across * choice->n;
  MatmulPlan panel = matmul_part(plan, index, row, column, 0);
  panel.batch = least(choice->batch, panel.batch);
  panel.m = least(choice->m, panel.m);
  panel.n = least(choice->n, panel.n);
  return panel;
}

// Scratch holds the packed operands, or the partial sums of split-k.
static size_t scratch_bytes(const Device *device, const MatmulPlan *panel,
                            const MatmulChoice *choice) {
  if (choice->kernel == KERNEL_SPLIT)
    return matmul_split_scratch_bytes(panel, cuda_device(device)->multiprocessors);
  if (choice->kernel == KERNEL_ALIGNED) return matmul_aligned_scratch_bytes(panel);
  int64_t length = choice->tiling.split_length;
  if (!has_partials(panel, choice)) return 0;
  size_t size = panel->dtype == DTYPE_FLOAT64 ? sizeof(double) : sizeof(float);
  return (size_t)(panel->batch * pieces(panel->k, length) * panel->m * panel->n) * size;
}

// A smaller panel may split its last wave further, and so need more.
static size_t most_scratch_bytes(const Device *device, const MatmulPlan *plan,
                                 const MatmulChoice *choice) {
  size_t most = 0;
  for (int64_t i = 0, count = panel_count(plan, choice); i < count; i++) {
    MatmulPlan panel = panel_at(plan, choice, i);
    size_t bytes = scratch_bytes(device, &panel, choice);
    if (bytes > most) most = bytes;
  }
  return most;
}

static bool takes_step(const MatmulPlan *plan, const MatmulChoice *choice) {
  const MatmulStep *step = &plan->step;
  if (!step->result.data || choice->kernel == KERNEL_GEMV || choice->kernel == KERNEL_LEAN)
    return true;
  // The tensor cores wait for a tile's step, so over many tiles one that divides is quicker apart.
  bool divides = step->op == MAP_geluTanh || step->op == MAP_geluTanhGradient ||
                 step->op == MAP_silu || step->op == MAP_siluGradient;
  if (divides && plan->batch * plan->m * plan->n > 1 << 19) return false;
  uint32_t alignments = matrix_alignment(&plan->c, plan->dtype) |
                        matrix_alignment(&step->result, plan->dtype) |
                        matrix_alignment(&step->other, plan->dtype);
  return (choice->kernel == KERNEL_SPLIT || choice->kernel == KERNEL_WIDE ||
          choice->kernel == KERNEL_SHALLOW) &&
         !choice->tiling.transposed && !has_partials(plan, choice) && alignments % 8 == 0 &&
         plan->n % 2 == 0;
}

static bool takes_packings(const MatmulPlan *plan, const MatmulChoice *choice) {
  return !matmul_shares_packing(plan) || (choice->kernel == KERNEL_SPLIT &&
                                          panel_count(plan, choice) == 1 && !matmul_is_gram(plan));
}

typedef struct {
  MatmulChoice choice;
  BlasMethod method;
} Prepared;
_Static_assert(sizeof(Prepared) <= sizeof((Preparation){0}.choice), "it must fit");

static Status find_method(const Device *device, const MatmulPlan *plan, bool has_scratch,
                          Prepared *prepared) {
  BlasMethod *method = &prepared->method;
  TRY(blas_find(device, plan, !prepared->choice.avoids_workspace, method));
  if (has_scratch || method->workspace_bytes == 0) return STATUS_OK;
  // Without its workspace cuBLAS makes longer sums, too long for float32's promise.
  method->exists = false;
  bool is_full = plan->dtype == DTYPE_FLOAT32 && plan->precision == PRECISION_FULL;
  return is_full ? STATUS_OK : blas_find(device, plan, false, method);
}

static Status prepare(const Device *device, const void *untyped, Preparation *preparation) {
  const MatmulPlan *plan = untyped;
  Prepared *prepared = (Prepared *)preparation->choice;
  MatmulChoice *choice = &prepared->choice;
  TRY(choose(device, plan, !preparation->without_scratch, choice));
  if (!takes_step(plan, choice) || !takes_packings(plan, choice)) return STATUS_DECLINED;
  if (choice->kernel == KERNEL_REALIGNED) {
    preparation->kernel = matmul_kernel_name(choice->kernel);
    Status status = realigned_scratch_bytes(device, plan, choice, &preparation->scratch_bytes);
    if (status != STATUS_DECLINED) return status;
    TRY(choose(device, plan, false, choice));
  }
  if (choice->kernel == KERNEL_CUBLAS) {
    TRY(find_method(device, plan, !preparation->without_scratch, prepared));
    if (!prepared->method.exists && plan->bias) return STATUS_DECLINED;
    if (!prepared->method.exists) choice->kernel = KERNEL_GENERAL;
  }
  preparation->kernel = matmul_kernel_name(choice->kernel);
  preparation->scratch_bytes = choice->kernel == KERNEL_CUBLAS
                                   ? prepared->method.workspace_bytes
                                   : most_scratch_bytes(device, plan, choice);
  return STATUS_OK;
}

static cudaError_t run_panel(const MatmulPlan *panel, const MatmulChoice *choice,
                             const MatmulQueue *queue) {
  static cudaError_t (*const launchers[])(const MatmulPlan *, const MatmulQueue *) = {
      [KERNEL_SPLIT] = matmul_split,     [KERNEL_WIDE] = matmul_wide,
      [KERNEL_THIN] = matmul_thin,       [KERNEL_ALIGNED] = matmul_aligned,
      [KERNEL_DIRECT] = matmul_direct,   [KERNEL_TF32] = matmul_tf32,
      [KERNEL_SLICED] = matmul_sliced,   [KERNEL_TILED] = matmul_tiled,
      [KERNEL_SHALLOW] = matmul_shallow, [KERNEL_GENERAL] = matmul_general,
      [KERNEL_GEMV] = matmul_gemv,       [KERNEL_LEAN] = matmul_lean};
  if (!has_partials(panel, choice)) return launchers[choice->kernel](panel, queue);

  MatmulPlan partials = *panel;
  partials.alpha = 1;
  partials.beta = 0;
  partials.bias = NULL;
  partials.step = (MatmulStep){0};
  partials.c = (Matrix){queue->scratch, panel->n, panel->m * panel->n};
  cudaError_t error = launchers[choice->kernel](&partials, queue);
  return error ? error : matmul_reduce_splits(panel, queue, queue->scratch);
}

static Status run_own(const Launch *launch, const MatmulPlan *plan, const MatmulChoice *choice) {
  const CudaDevice *gpu = cuda_device(launch->device);
  CUtensorMap tma[2] = {0};
  MatmulQueue queue = {launch->stream,  gpu->ordinal,   gpu->multiprocessors,
                       launch->scratch, choice->tiling, tma};
  for (int64_t i = 0, count = panel_count(plan, choice); i < count; i++) {
    MatmulPlan panel = panel_at(plan, choice, i);
    if (uses_tma(choice->kernel)) TRY(tma_describe(launch->device, &panel, choice, tma));
    cudaError_t error = run_panel(&panel, choice, &queue);
    if (matmul_updates(plan) && i > 0) error = without_retry(error);
    TRY(cuda_check(launch->device, error, "starting a matrix product"));
  }
  return STATUS_OK;
}

static Status run(const Launch *launch, const void *plan) {
  const Prepared *prepared = (const Prepared *)launch->preparation->choice;
  if (prepared->choice.kernel == KERNEL_REALIGNED)
    return realigned_run(launch, plan, &prepared->choice);
  return prepared->choice.kernel == KERNEL_CUBLAS ? blas_run(launch, plan, &prepared->method)
                                                  : run_own(launch, plan, &prepared->choice);
}

const Operation cuda_matmul = {run, prepare, .scratch_is_optional = true};
