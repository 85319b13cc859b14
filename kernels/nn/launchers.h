// The fused operations of neural networks. `scratch` has the bytes that the plan asked for.
#pragma once

#include <cuda_runtime_api.h>

#include "core/plans/binary_entropy.h"
#include "core/plans/channel_norm.h"
#include "core/plans/cross_entropy.h"
#include "core/plans/fault.h"
#include "core/plans/optimizer.h"
#include "core/plans/row_norm.h"

#ifdef __cplusplus
extern "C" {
#endif

bool row_norm_has_kernel(const RowNormPlan *plan);
size_t row_norm_scratch_bytes(const RowNormPlan *plan);
cudaError_t launch_row_norm(const RowNormPlan *plan, void *scratch, cudaStream_t stream);

size_t channel_norm_scratch_bytes(const ChannelNormPlan *plan);
cudaError_t launch_channel_norm(const ChannelNormPlan *plan, void *scratch, cudaStream_t stream);

// For Hopper, with no scratch. Only this and the next do a plan's folded work.
bool batch_norm_suits_clusters(const ChannelNormPlan *plan);
cudaError_t launch_batch_norm(const ChannelNormPlan *plan, int ordinal, cudaStream_t stream);

bool batch_norm_suits_rows(const ChannelNormPlan *plan);
size_t batch_norm_rows_scratch_bytes(const ChannelNormPlan *plan, int multiprocessors);
cudaError_t launch_batch_norm_rows(const ChannelNormPlan *plan, void *scratch, int multiprocessors,
                                   cudaStream_t stream);

cudaError_t launch_binary_entropy(const BinaryEntropyPlan *plan, Fault *fault, cudaStream_t stream);
cudaError_t launch_cross_entropy(const CrossEntropyPlan *plan, Fault *fault, cudaStream_t stream);

size_t optimizer_scratch_bytes(const OptimizerPlan *plan);
cudaError_t launch_optimizer(const OptimizerPlan *plan, void *scratch, const Fault *fault,
                             cudaStream_t stream);

#ifdef __cplusplus
}
#endif
