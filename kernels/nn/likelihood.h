// The negative log-likelihood. `scratch` has the bytes that the plan asked for.
#pragma once

#include <cuda_runtime_api.h>

#include "core/plans/fault.h"
#include "core/plans/likelihood.h"

#ifdef __cplusplus
extern "C" {
#endif

size_t likelihood_scratch_bytes(const LikelihoodPlan *plan);
cudaError_t launch_likelihood(const LikelihoodPlan *plan, void *scratch, Fault *fault,
                              cudaStream_t stream);

#ifdef __cplusplus
}
#endif
