#include "cuda/ops/matmul/blas.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/library.h"
#include "cuda/runtime.h"

#define FUNCTIONS(X)               \
  X(Create)                        \
  X(GetStatusString)               \
  X(GetVersion)                    \
  X(Matmul)                        \
  X(MatmulAlgoConfigGetAttribute)  \
  X(MatmulAlgoGetHeuristic)        \
  X(MatmulDescInit_internal)       \
  X(MatmulDescSetAttribute)        \
  X(MatmulPreferenceInit_internal) \
  X(MatmulPreferenceSetAttribute)  \
  X(MatrixLayoutInit_internal)     \
  X(MatrixLayoutSetAttribute)

#define POINTER(name) __typeof__(cublasLt##name) *name;
static struct { FUNCTIONS(POINTER) } lt;

#define SYMBOL(name) {"cublasLt" #name, (void *)&lt.name},
#define QUOTE(text) #text
#define FILE_NAME(major) "libcublasLt.so." QUOTE(major)
static const Symbol symbols[] = {FUNCTIONS(SYMBOL){NULL}};
static Library library = {FILE_NAME(CUBLAS_VER_MAJOR),
                          "Install the toolkit's cuBLAS, or add its folder to LD_LIBRARY_PATH",
                          symbols};

enum { WORKSPACE_LIMIT = 32 << 20, REMEMBERED = 512, CANDIDATES = 16 };

// Everything that the choice of method depends on. It has no padding, so its bytes compare.
typedef struct {
  int64_t device, dtype, compute, may_use_workspace, batch, m, n, k;
  struct {
    int64_t leading, batch_stride, transposed, alignment;
  } matrices[3];
} CacheKey;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static cublasLtHandle_t handles[MAX_GPUS + 1];
static struct {
  CacheKey question;
  BlasMethod method;
} answers[REMEMBERED];

// cuBLAS is column-major, so it is asked for cᵀ = bᵀ·aᵀ: `left` is our b.
typedef struct {
  cublasLtMatmulDescOpaque_t operation;
  cublasLtMatrixLayoutOpaque_t left, right, result;
} Description;

static Status check(const Device *device, cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return STATUS_OK;
  return FAIL(status == CUBLAS_STATUS_ALLOC_FAILED ? STATUS_OUT_OF_MEMORY : STATUS_FAILED,
              "cuBLAS failed to multiply on %s: %s", device->label, lt.GetStatusString(status));
}

#define TRY_BLAS(call) TRY(check(device, call))
#define SET(Kind, object, attribute, value) \
  TRY_BLAS(lt.Kind##SetAttribute(object, attribute, &(value), sizeof(value)))

// The pedantic types are the ones that no environment variable can lower.
static cublasComputeType_t compute_type(const MatmulPlan *plan) {
  if (plan->dtype == DTYPE_FLOAT64)
    return getenv("CUBLAS_EMULATE_DOUBLE_PRECISION") ? CUBLAS_COMPUTE_64F_PEDANTIC
                                                     : CUBLAS_COMPUTE_64F;
  if (plan->dtype != DTYPE_FLOAT32) return CUBLAS_COMPUTE_32F;
  return plan->precision == PRECISION_TF32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                           : CUBLAS_COMPUTE_32F_PEDANTIC;
}

static Status describe_matrix(const Device *device, const MatmulPlan *plan, const Matrix *matrix,
                              int64_t rows, int64_t columns, cublasLtMatrixLayout_t layout) {
  static const cudaDataType types[] = {[DTYPE_FLOAT32] = CUDA_R_32F,
                                       [DTYPE_FLOAT64] = CUDA_R_64F,
                                       [DTYPE_FLOAT16] = CUDA_R_16F,
                                       [DTYPE_BFLOAT16] = CUDA_R_16BF};
  TRY_BLAS(lt.MatrixLayoutInit_internal(layout, sizeof *layout, types[plan->dtype],
                                        matrix->transposed ? rows : columns,
                                        matrix->transposed ? columns : rows, matrix->leading));
  if (plan->batch == 1) return STATUS_OK;
  int32_t batch = (int32_t)plan->batch;
  SET(MatrixLayout, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, batch);
  SET(MatrixLayout, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix->batch_stride);
  return STATUS_OK;
}

static Status describe(const Device *device, const MatmulPlan *plan, Description *out) {
  TRY_BLAS(lt.MatmulDescInit_internal(&out->operation, sizeof out->operation, compute_type(plan),
                                      plan->dtype == DTYPE_FLOAT64 ? CUDA_R_64F : CUDA_R_32F));
  int32_t transpose = CUBLAS_OP_T;
  if (plan->b.transposed) SET(MatmulDesc, &out->operation, CUBLASLT_MATMUL_DESC_TRANSA, transpose);
  if (plan->a.transposed) SET(MatmulDesc, &out->operation, CUBLASLT_MATMUL_DESC_TRANSB, transpose);
  TRY(describe_matrix(device, plan, &plan->b, plan->k, plan->n, &out->left));
  TRY(describe_matrix(device, plan, &plan->a, plan->m, plan->k, &out->right));
  return describe_matrix(device, plan, &plan->c, plan->m, plan->n, &out->result);
}

static Status state_preferences(const Device *device, const MatmulPlan *plan,
                                bool may_use_workspace, cublasLtMatmulPreference_t preference) {
  uint64_t workspace = may_use_workspace ? WORKSPACE_LIMIT : 0;
  uint32_t left = matrix_alignment(&plan->b, plan->dtype),
           right = matrix_alignment(&plan->a, plan->dtype),
           result = matrix_alignment(&plan->c, plan->dtype);
  // The other schemes keep partial sums in the output's type.
  uint32_t reductions = dtype_size(plan->dtype) == 2 ? CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE
                                                     : CUBLASLT_REDUCTION_SCHEME_MASK;
  TRY_BLAS(lt.MatmulPreferenceInit_internal(preference, sizeof *preference));
  SET(MatmulPreference, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace);
  SET(MatmulPreference, preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, reductions);
  SET(MatmulPreference, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, left);
  SET(MatmulPreference, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, right);
  SET(MatmulPreference, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, result);
  SET(MatmulPreference, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, result);
  return STATUS_OK;
}

// From CUDA 12.6 to 13.1, algorithm 66 gives wrong results for rows 2 GiB or more apart.
static bool is_sound(const MatmulPlan *plan, const cublasLtMatmulAlgo_t *algorithm) {
  int64_t leading = plan->a.leading | plan->b.leading | plan->c.leading;
  if (leading * (int64_t)dtype_size(plan->dtype) <= INT32_MAX) return true;
  int32_t id = 66;
  size_t written = 0;
  lt.MatmulAlgoConfigGetAttribute(algorithm, CUBLASLT_ALGO_CONFIG_ID, &id, sizeof id, &written);
  return id != 66;
}

static Status ask(const Device *device, const MatmulPlan *plan, bool may_use_workspace,
                  BlasMethod *method) {
  CUDA_ENTER(device);
  cublasLtHandle_t *handle = &handles[device->index];
  if (!*handle) {
    cublasLtHandle_t created = NULL;
    TRY_BLAS(lt.Create(&created));
    *handle = created;
  }
  Description description;
  cublasLtMatmulPreferenceOpaque_t preference;
  TRY(describe(device, plan, &description));
  TRY(state_preferences(device, plan, may_use_workspace, &preference));

  cublasLtMatmulHeuristicResult_t candidates[CANDIDATES];
  *method = (BlasMethod){.exists = false};
  // One candidate is quicker to get, and nearly always sound.
  for (int wanted = 1; wanted <= CANDIDATES; wanted *= CANDIDATES) {
    int count = 0;
    cublasStatus_t status = lt.MatmulAlgoGetHeuristic(
        *handle, &description.operation, &description.left, &description.right, &description.result,
        &description.result, &preference, wanted, candidates, &count);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED) break;
    TRY_BLAS(status);
    for (int i = 0; i < count; i++) {
      if (!is_sound(plan, &candidates[i].algo)) continue;
      *method = (BlasMethod){true, candidates[i].workspaceSize, candidates[i].algo};
      return STATUS_OK;
    }
  }
  return STATUS_OK;
}

static size_t slot_of(const CacheKey *question) {
  int64_t words[sizeof *question / sizeof(int64_t)];
  memcpy(words, question, sizeof words);
  uint64_t hash = 0;
  for (size_t i = 0; i < sizeof words / sizeof *words; i++)
    hash = (hash + (uint64_t)words[i]) * 0x9e3779b97f4a7c15U;
  return (hash >> 48) % REMEMBERED;
}

Status blas_find(const Device *device, const MatmulPlan *plan, bool may_use_workspace,
                 BlasMethod *method) {
  TRY(library_load(&library));
  CacheKey question = {device->index,     plan->dtype, compute_type(plan),
                       may_use_workspace, plan->batch, plan->m,
                       plan->n,           plan->k};
  const Matrix *matrices[] = {&plan->a, &plan->b, &plan->c};
  for (int i = 0; i < 3; i++) {
    question.matrices[i].leading = matrices[i]->leading;
    question.matrices[i].batch_stride = matrices[i]->batch_stride;
    question.matrices[i].transposed = matrices[i]->transposed;
    question.matrices[i].alignment = matrix_alignment(matrices[i], plan->dtype);
  }
  size_t slot = slot_of(&question);

  Status status = STATUS_OK;
  pthread_mutex_lock(&lock);
  if (memcmp(&answers[slot].question, &question, sizeof question) == 0) {
    *method = answers[slot].method;
  } else if ((status = ask(device, plan, may_use_workspace, method)) == STATUS_OK) {
    answers[slot].question = question;
    answers[slot].method = *method;
  }
  pthread_mutex_unlock(&lock);
  return status;
}

Status blas_run(const Launch *launch, const MatmulPlan *plan, const BlasMethod *method) {
  const Device *device = launch->device;
  Description description;
  TRY(describe(device, plan, &description));
  float narrow_alpha = (float)plan->alpha, narrow_beta = (float)plan->beta;
  bool is_double = plan->dtype == DTYPE_FLOAT64;
  const void *alpha = is_double ? (const void *)&plan->alpha : &narrow_alpha;
  const void *beta = is_double ? (const void *)&plan->beta : &narrow_beta;
  return check(device,
               lt.Matmul(handles[device->index], &description.operation, alpha, plan->b.data,
                         &description.left, plan->a.data, &description.right, beta, plan->c.data,
                         &description.result, plan->c.data, &description.result, &method->algorithm,
                         launch->scratch, method->workspace_bytes, launch->stream));
}

void blas_examine(Installation *installation) {
  if (library_load(&library) != STATUS_OK) {
    problem_set(&installation->blas, "no-cublas", library.remedy,
                "cuBLAS (%s) cannot be loaded, and many matrix products need it", library.file);
    return;
  }
  installation->blas_version = lt.GetVersion();
  library_path(library.file, symbols[0].name, installation->blas_path,
               sizeof installation->blas_path);
}
