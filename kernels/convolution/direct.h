// A convolution by plain multiply-adds, for groups so narrow that they would leave the tiles of a
// matrix product nearly empty. It is not for float64, nor for a stride and a dilation on one axis.
#pragma once

#include <cuda_runtime_api.h>

#include "core/plans/convolution.h"

#ifdef __cplusplus
extern "C" {
#endif

size_t direct_convolution_scratch_bytes(const ConvolutionPlan *plan);
cudaError_t launch_direct_convolution(const ConvolutionPlan *plan, void *scratch,
                                      cudaStream_t stream);

#ifdef __cplusplus
}
#endif
