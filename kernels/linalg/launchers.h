// The launchers of the kernels of linear algebra.
#pragma once

#include <cuda_runtime_api.h>

#include "core/plans/linalg.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { LARGEST_TRIANGLE = 128, LARGEST_JACOBI = 64 };

typedef struct {
  int multiprocessors;
  int shared_bytes;  // the most for a block
  bool cooperates;   // it can launch blocks that wait for each other
  bool has_clusters; // it runs the sm_90a code
} LinalgGpu;

typedef struct {
  LinalgGpu gpu;
  cudaStream_t stream;
  void *scratch;
  Fault *fault;
} LinalgQueue;

cudaError_t launch_cholesky(const CholeskyPlan *plan, const LinalgQueue *queue);

bool substitution_fits(const SubstitutionPlan *plan, LinalgGpu gpu);
size_t substitution_scratch_bytes(const SubstitutionPlan *plan);
cudaError_t launch_substitution(const SubstitutionPlan *plan, const LinalgQueue *queue);

size_t lu_scratch_bytes(const LuPlan *plan, LinalgGpu gpu);
cudaError_t launch_lu(const LuPlan *plan, const LinalgQueue *queue);
size_t lu_result_scratch_bytes(const LuResultPlan *plan);
cudaError_t launch_lu_result(const LuResultPlan *plan, const LinalgQueue *queue);

size_t qr_scratch_bytes(const QrPlan *plan, LinalgGpu gpu);
cudaError_t launch_qr(const QrPlan *plan, const LinalgQueue *queue);

cudaError_t launch_finite(const FinitePlan *plan, const LinalgQueue *queue);

bool jacobi_fits(const SpectrumPlan *plan, LinalgGpu gpu);
cudaError_t launch_jacobi(const SpectrumPlan *plan, const LinalgQueue *queue);

#ifdef __cplusplus
}
#endif
