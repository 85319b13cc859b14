// The product kernels, as C sees them.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include "core/plans/matmul.h"
#include "kernels/matmul/tiling.h"

#ifdef __cplusplus
extern "C" {
#endif

// Where and how a product runs. That device is current.
typedef struct {
  cudaStream_t stream;
  int ordinal;
  int multiprocessors;
  void *scratch;
  // With split-k, c receives a matrix for each split of each product, in float32 or float64.
  MatmulTiling tiling;
  const CUtensorMap *tma; // descriptors of a and of b, where a kernel uses TMA and they are aligned
} MatmulQueue;

// By float64 multiply-adds. The first two take float32, on compute capability 8.0 or later.
cudaError_t matmul_sliced(const MatmulPlan *plan, const MatmulQueue *queue);
cudaError_t matmul_tiled(const MatmulPlan *plan, const MatmulQueue *queue);
cudaError_t matmul_general(const MatmulPlan *plan, const MatmulQueue *queue);

// From aligned operands, with k split only within a cluster.
cudaError_t matmul_gemv(const MatmulPlan *plan, const MatmulQueue *queue); // float32 and 16-bit
cudaError_t matmul_lean(const MatmulPlan *plan, const MatmulQueue *queue); // float32

cudaError_t matmul_thin(const MatmulPlan *plan, const MatmulQueue *queue); // float32

// Finishes `plan` from the contiguous partial sums of its splits.
cudaError_t matmul_reduce_splits(const MatmulPlan *plan, const MatmulQueue *queue,
                                 const void *partials);

// Copies runs of 16-bit elements to aligned ones, which have room for whole vectors.
cudaError_t matmul_realign(const Matrix *to, const Matrix *from, int64_t rows, int64_t length,
                           cudaStream_t stream);

// Whether the current device runs this build's sm_90a code, which all the rest need.
cudaError_t matmul_sm90_is_built(bool *is_built);

cudaError_t matmul_shallow(const MatmulPlan *plan, const MatmulQueue *queue); // float32
cudaError_t matmul_wide(const MatmulPlan *plan, const MatmulQueue *queue);    // float32

// How many clusters of that many blocks of it the current device runs at once.
cudaError_t matmul_wide_clusters(int ordinal, int blocks, int *count);

// From packed copies of the operands in scratch. These two take no split_length.
cudaError_t matmul_split(const MatmulPlan *plan, const MatmulQueue *queue);   // float32
cudaError_t matmul_aligned(const MatmulPlan *plan, const MatmulQueue *queue); // 16-bit
size_t matmul_split_scratch_bytes(const MatmulPlan *plan, int multiprocessors);
size_t matmul_aligned_scratch_bytes(const MatmulPlan *plan);

// From operands that TMA cuts into boxes of this size.
enum { MATMUL_BOX_ROWS = 64, MATMUL_BOX_ROW_BYTES = 128 };
cudaError_t matmul_direct(const MatmulPlan *plan, const MatmulQueue *queue); // 16-bit
cudaError_t matmul_tf32(const MatmulPlan *plan, const MatmulQueue *queue);   // but not for aᵀ·b

#ifdef __cplusplus
}
#endif
