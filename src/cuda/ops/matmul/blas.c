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

enum { WORKSPACE_LIMIT = 32 << 20, CACHE_SLOTS = 512, CANDIDATES = 16 };

// Everything that the choice of method depends on. It has no padding, so its bytes compare.
typedef struct {
  int64_t device, dtype, widens, compute, may_use_workspace, batch, m, n, k;
  int64_t addend, bias_alignment;
  struct {
    int64_t leading, batch_stride, transposed, alignment;
  } matrices[3];
} CacheKey;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static cublasLtHandle_t handles[MAX_GPUS + 1];
static struct {
  CacheKey key;
  BlasMethod method;
} cache[CACHE_SLOTS];

// cuBLAS is column-major, so it is asked for cᵀ = bᵀ·aᵀ: `left` is our b.
typedef struct {
  cublasLtMatmulDescOpaque_t operation;
  cublasLtMatrixLayoutOpaque_t left, right, result, row, *addend;
} Description;

static Status check(const Device *device, cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return STATUS_OK;
  TRY(cuda_check_fatal(device));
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

static Dtype dtype_of(const MatmulPlan *plan, const Matrix *matrix) {
  return matrix == &plan->c ? matmul_result_dtype(plan) : plan->dtype;
}

static uint32_t bias_alignment(const MatmulPlan *plan) {
  return matrix_alignment(&(Matrix){plan->bias}, plan->dtype);
}

// A bias is a matrix whose rows coincide, which is as quick as none, but for the best tensor-core
// kernels. Those have an epilogue for it. The other kernels' would round twice, or halve float64's
// speed.
typedef enum { ADDEND_OLD_RESULT, ADDEND_BIAS, ADDEND_REPEATED_ROW } Addend;

static Addend addend_of(const MatmulPlan *plan) {
  if (!plan->bias) return ADDEND_OLD_RESULT;
  uint32_t alignments = matrix_alignment(&plan->a, plan->dtype) |
                        matrix_alignment(&plan->b, plan->dtype) |
                        matrix_alignment(&plan->c, plan->dtype) | bias_alignment(plan);
  return plan->beta == 1 && plan->dtype != DTYPE_FLOAT64 && alignments % 16 == 0
             ? ADDEND_BIAS
             : ADDEND_REPEATED_ROW;
}

static Status describe_matrix(const Device *device, const MatmulPlan *plan, const Matrix *matrix,
                              int64_t rows, int64_t columns, cublasLtMatrixLayout_t layout) {
  static const cudaDataType types[] = {[DTYPE_FLOAT32] = CUDA_R_32F,
                                       [DTYPE_FLOAT64] = CUDA_R_64F,
                                       [DTYPE_FLOAT16] = CUDA_R_16F,
                                       [DTYPE_BFLOAT16] = CUDA_R_16BF};
  TRY_BLAS(lt.MatrixLayoutInit_internal(layout, sizeof *layout, types[dtype_of(plan, matrix)],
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
  if (addend_of(plan) == ADDEND_BIAS) {
    uint32_t epilogue = CUBLASLT_EPILOGUE_BIAS;
    SET(MatmulDesc, &out->operation, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue);
    SET(MatmulDesc, &out->operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, plan->bias);
  }
  TRY(describe_matrix(device, plan, &plan->b, plan->k, plan->n, &out->left));
  TRY(describe_matrix(device, plan, &plan->a, plan->m, plan->k, &out->right));
  TRY(describe_matrix(device, plan, &plan->c, plan->m, plan->n, &out->result));
  out->addend = addend_of(plan) == ADDEND_REPEATED_ROW ? &out->row : &out->result;
  if (out->addend == &out->result) return STATUS_OK;
  return describe_matrix(device, plan, &(Matrix){plan->bias}, plan->m, plan->n, &out->row);
}

static Status state_preferences(const Device *device, const MatmulPlan *plan,
                                bool may_use_workspace, cublasLtMatmulPreference_t preference) {
  uint64_t workspace = may_use_workspace ? WORKSPACE_LIMIT : 0;
  uint32_t left = matrix_alignment(&plan->b, plan->dtype),
           right = matrix_alignment(&plan->a, plan->dtype),
           result = matrix_alignment(&plan->c, matmul_result_dtype(plan));
  if (plan->bias && bias_alignment(plan) < result) result = bias_alignment(plan);
  // The other schemes keep partial sums in the output's type.
  uint32_t reductions = dtype_size(matmul_result_dtype(plan)) == 2
                            ? CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE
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

static bool spans_2_to_31(const Matrix *matrix, int64_t rows, int64_t columns) {
  return matrix->leading * (matrix->transposed ? columns : rows) > INT32_MAX;
}

// From CUDA 12.6 to 13.1, algorithm 66 gives wrong results for rows 2 GiB or more apart. In
// CUDA 13.3, algorithm 68 fails on a float32 matrix that spans 2^31 elements.
static bool is_sound(const MatmulPlan *plan, const cublasLtMatmulAlgo_t *algorithm) {
  int64_t leading = plan->a.leading | plan->b.leading | plan->c.leading;
  bool rows_are_far = leading * (int64_t)dtype_size(matmul_result_dtype(plan)) > INT32_MAX;
  bool is_vast = plan->dtype == DTYPE_FLOAT32 && (spans_2_to_31(&plan->a, plan->m, plan->k) ||
                                                  spans_2_to_31(&plan->b, plan->k, plan->n) ||
                                                  spans_2_to_31(&plan->c, plan->m, plan->n));
  if (!rows_are_far && !is_vast) return true;
  int32_t id = 0;
  size_t written = 0;
  if (lt.MatmulAlgoConfigGetAttribute(algorithm, CUBLASLT_ALGO_CONFIG_ID, &id, sizeof id, &written))
    return false;
  return !(rows_are_far && id == 66) && !(is_vast && id == 68);
}

static Status query_heuristic(const Device *device, const MatmulPlan *plan, bool may_use_workspace,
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
        *handle, &description.operation, &description.left, &description.right, description.addend,
        &description.result, &preference, wanted, candidates, &count);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_ARCH_MISMATCH) break;
    TRY_BLAS(status);
    for (int i = 0; i < count; i++) {
      if (!is_sound(plan, &candidates[i].algo)) continue;
      *method = (BlasMethod){true, candidates[i].workspaceSize, candidates[i].algo};
      return STATUS_OK;
    }
  }
  return STATUS_OK;
}

static size_t slot_of(const CacheKey *key) {
  int64_t words[sizeof *key / sizeof(int64_t)];
  memcpy(words, key, sizeof words);
  uint64_t hash = 0;
  for (size_t i = 0; i < sizeof words / sizeof *words; i++)
    hash = (hash + (uint64_t)words[i]) * 0x9e3779b97f4a7c15U;
  return (hash >> 48) % CACHE_SLOTS;
}

Status blas_find(const Device *device, const MatmulPlan *plan, bool may_use_workspace,
                 BlasMethod *method) {
  TRY(library_load(&library));
  CacheKey key = {device->index,
                  plan->dtype,
                  plan->widens,
                  compute_type(plan),
                  may_use_workspace,
                  plan->batch,
                  plan->m,
                  plan->n,
                  plan->k,
                  addend_of(plan),
                  bias_alignment(plan)};
  const Matrix *matrices[] = {&plan->a, &plan->b, &plan->c};
  for (int i = 0; i < 3; i++) {
    key.matrices[i].leading = matrices[i]->leading;
    key.matrices[i].batch_stride = matrices[i]->batch_stride;
    key.matrices[i].transposed = matrices[i]->transposed;
    key.matrices[i].alignment = matrix_alignment(matrices[i], dtype_of(plan, matrices[i]));
  }
  size_t slot = slot_of(&key);

  Status status = STATUS_OK;
  pthread_mutex_lock(&lock);
  if (memcmp(&cache[slot].key, &key, sizeof key) == 0) {
    *method = cache[slot].method;
  } else if ((status = query_heuristic(device, plan, may_use_workspace, method)) == STATUS_OK) {
    cache[slot].key = key;
    cache[slot].method = *method;
  }
  pthread_mutex_unlock(&lock);
  return status;
}

Status blas_run(const Launch *launch, const MatmulPlan *plan, const BlasMethod *method) {
  const Device *device = launch->device;
  Description description;
  TRY(describe(device, plan, &description));
  double wide_beta = addend_of(plan) == ADDEND_BIAS ? 0 : plan->beta;
  float narrow_alpha = (float)plan->alpha, narrow_beta = (float)wide_beta;
  bool is_double = plan->dtype == DTYPE_FLOAT64;
  const void *alpha = is_double ? (const void *)&plan->alpha : &narrow_alpha;
  const void *beta = is_double ? (const void *)&wide_beta : &narrow_beta;
  return check(device,
               lt.Matmul(handles[device->index], &description.operation, alpha, plan->b.data,
                         &description.left, plan->a.data, &description.right, beta,
                         addend_of(plan) == ADDEND_REPEATED_ROW ? plan->bias : plan->c.data,
                         description.addend, plan->c.data, &description.result, &method->algorithm,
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
