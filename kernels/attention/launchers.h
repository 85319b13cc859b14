// Fused attention, on the tensor cores of Ampere and later, and rotary position embedding.
#pragma once

#include <cuda_runtime_api.h>

#include "core/plans/attention.h"
#include "core/plans/rotary.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
  int ordinal, multiprocessors;
} AttentionGpu;

// Whether the current device has a kernel for the plan.
bool attention_has_kernel(const AttentionPlan *plan, AttentionGpu gpu);
size_t attention_scratch_bytes(const AttentionPlan *plan, AttentionGpu gpu);
cudaError_t launch_attention(const AttentionPlan *plan, AttentionGpu gpu, void *scratch,
                             cudaStream_t stream);

cudaError_t launch_rotary(const RotaryPlan *plan, cudaStream_t stream);

#ifdef __cplusplus
}
#endif
