// The product kernels, as C sees them.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include "core/plans/matmul.h"

#ifdef __cplusplus
extern "C" {
#endif

// Where a product runs. That device is current.
typedef struct {
  cudaStream_t stream;
  int ordinal;
  int multiprocessors;
  void *scratch;
  // k is cut into sections of this length, a multiple of 128 unless there is only one. Where there
  // are several, c receives a matrix for each section of each product, in float32 or float64.
  int64_t section_length;
  const CUtensorMap *boxes; // of a and of b, for the kernels that read them where they lie
} MatmulQueue;

// float32, on compute capability 8.0 or later.
cudaError_t matmul_sliced(const MatmulPlan *plan, const MatmulQueue *queue);
cudaError_t matmul_tiled(const MatmulPlan *plan, const MatmulQueue *queue);

cudaError_t matmul_general(const MatmulPlan *plan, const MatmulQueue *queue);

// On Hopper's tensor cores, from copies of the operands in scratch: split into parts for float32,
// merely aligned for the 16-bit dtypes, which must come in one section.
cudaError_t matmul_packed(const MatmulPlan *plan, const MatmulQueue *queue);
size_t matmul_packed_scratch_bytes(const MatmulPlan *plan);
// On Hopper's tensor cores, from operands cut into boxes of this size.
enum { MATMUL_BOX_ROWS = 64, MATMUL_BOX_ROW_BYTES = 128 };
cudaError_t matmul_direct(const MatmulPlan *plan, const MatmulQueue *queue); // 16-bit
cudaError_t matmul_paired(const MatmulPlan *plan, const MatmulQueue *queue); // 16-bit
cudaError_t matmul_tf32(const MatmulPlan *plan, const MatmulQueue *queue);   // but not for aᵀ·b
// Whether the current device runs this build's sm_90a code.
bool matmul_packed_is_built(void);

// Finishes `plan` from the contiguous sums of its sections.
cudaError_t matmul_add_sections(const MatmulPlan *plan, const MatmulQueue *queue, const void *sums);

#ifdef __cplusplus
}
#endif
