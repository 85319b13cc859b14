// Launchers for histograms and multinomial sampling.
#pragma once

#include <cuda_runtime_api.h>

#include "core/plans/fault.h"
#include "core/plans/histogram.h"
#include "core/plans/mode.h"
#include "core/plans/multinomial.h"

#ifdef __cplusplus
extern "C" {
#endif

size_t histogram_scratch_bytes(const HistogramPlan *plan);
cudaError_t launch_histogram(const HistogramPlan *plan, void *scratch, Fault *fault,
                             cudaStream_t stream);
cudaError_t launch_mode(const ModePlan *plan, cudaStream_t stream);
cudaError_t launch_multinomial(const MultinomialPlan *plan, Fault *fault, cudaStream_t stream);

#ifdef __cplusplus
}
#endif
