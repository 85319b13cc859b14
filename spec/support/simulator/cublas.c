// cuBLASLt: a product is logged as the kernel "cublasLtMatmul", and its memory checked.
#include <stdlib.h>
#include <string.h>

#include "machine.h"

#pragma GCC visibility push(default)
#include <cublasLt.h>
#pragma GCC visibility pop

#pragma GCC diagnostic ignored "-Wunused-parameter"

// What cuBLAS takes on the GPU for itself, outside any pool.
static const int64_t HANDLE_BYTES = 64 << 20;

struct cublasLtContext {
  int gpu;
};

static cublasStatus_t status_of(cudaError_t error) {
  if (error == cudaErrorMemoryAllocation) return CUBLAS_STATUS_ALLOC_FAILED;
  return error ? CUBLAS_STATUS_EXECUTION_FAILED : CUBLAS_STATUS_SUCCESS;
}

size_t cublasLtGetVersion(void) { return CUBLAS_VERSION; }

const char *cublasLtGetStatusString(cublasStatus_t status) {
  return status == CUBLAS_STATUS_ALLOC_FAILED ? "the resource allocation failed"
                                              : "the function failed to launch on the GPU";
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle) {
  static struct cublasLtContext handles[MOST_GPUS + 1];
  LOCKED;
  cudaError_t error = enter_call(__func__, NEEDS_CONTEXT);
  if (error) return status_of(error);
  if (!charge(current_gpu, HANDLE_BYTES)) return CUBLAS_STATUS_ALLOC_FAILED;
  if (atexit(wait_for_all_gpus) != 0) abort(); // as the real one does, to unload its kernels
  handles[current_gpu].gpu = current_gpu;
  *handle = &handles[current_gpu];
  return CUBLAS_STATUS_SUCCESS;
}

// Descriptions are accepted and forgotten.
#define ACCEPT(name, ...) \
  cublasStatus_t cublasLt##name(__VA_ARGS__) { return CUBLAS_STATUS_SUCCESS; }
ACCEPT(MatmulDescInit_internal, cublasLtMatmulDesc_t self, size_t size, cublasComputeType_t compute,
       cudaDataType_t scale)
ACCEPT(MatmulDescSetAttribute, cublasLtMatmulDesc_t self, cublasLtMatmulDescAttributes_t name,
       const void *value, size_t size)
ACCEPT(MatrixLayoutInit_internal, cublasLtMatrixLayout_t self, size_t size, cudaDataType type,
       uint64_t rows, uint64_t columns, int64_t leading)
ACCEPT(MatrixLayoutSetAttribute, cublasLtMatrixLayout_t self, cublasLtMatrixLayoutAttribute_t name,
       const void *value, size_t size)
ACCEPT(MatmulPreferenceInit_internal, cublasLtMatmulPreference_t self, size_t size)
ACCEPT(MatmulPreferenceSetAttribute, cublasLtMatmulPreference_t self,
       cublasLtMatmulPreferenceAttributes_t name, const void *value, size_t size)

cublasStatus_t cublasLtMatmulAlgoConfigGetAttribute(const cublasLtMatmulAlgo_t *algorithm,
                                                    cublasLtMatmulAlgoConfigAttributes_t name,
                                                    void *value, size_t size, size_t *written) {
  memcpy(value, algorithm->data, *written = size); // its id
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle,
                                              cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t results[],
                                              int *count) {
  LOCKED;
  results[0] = (cublasLtMatmulHeuristicResult_t){.workspaceSize = 0};
  if (wanted > 1) results[1] = results[0];
  *count = wanted > 1 ? 2 : 1;
  if (setting(0, "faultyAlgorithm")) results[0].algo.data[0] = (int)number(0, "faultyAlgorithm");
  return status_of(enter_call(__func__, NEEDS_CONTEXT));
}

static cudaError_t multiply(cublasLtHandle_t handle, const Work *work, cudaStream_t stream) {
  ENTER_AS("cublasLtMatmul", NEEDS_CONTEXT);
  if (handle->gpu != current_gpu)
    return VIOLATION(cudaErrorInvalidValue, "cuBLAS's handle for GPU %d was used on GPU %d",
                     handle->gpu, current_gpu);
  CHECK(resolve_stream(&stream));
  return submit(stream, work);
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                              const void *alpha, const void *a, cublasLtMatrixLayout_t a_layout,
                              const void *b, cublasLtMatrixLayout_t b_layout, const void *beta,
                              const void *c, cublasLtMatrixLayout_t c_layout, void *d,
                              cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t *algorithm, void *workspace,
                              size_t workspace_bytes, cudaStream_t stream) {
  if (algorithm->data[0] != 0) return CUBLAS_STATUS_EXECUTION_FAILED;
  Work work = {WORK_LAUNCH, __func__, {d, a, b, c, workspace}, workspace_bytes ? 5 : 4};
  cudaError_t earlier = cudaGetLastError(), error = multiply(handle, &work, stream);
  // cuBLAS has a runtime of its own, so its errors do not show in the caller's.
  cudaGetLastError();
  remember(earlier);
  return status_of(error);
}
