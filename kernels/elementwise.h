// Launchers for elementwise operations, copies, random fills, cross products and triangles.
#pragma once

#include <cuda_runtime_api.h>

#include "core/plans/copy.h"
#include "core/plans/cross.h"
#include "core/plans/fault.h"
#include "core/plans/generate_strided.h"
#include "core/plans/map.h"
#include "core/plans/triangle.h"

#ifdef __cplusplus
extern "C" {
#endif

cudaError_t launch_copy(const CopyPlan *plan, cudaStream_t stream);
cudaError_t launch_cross(const CrossPlan *plan, cudaStream_t stream);
cudaError_t launch_generate(const GeneratePlan *plan, cudaStream_t stream);
bool can_generate_strided(const StridedGeneratePlan *plan);
cudaError_t launch_generate_strided(const StridedGeneratePlan *plan, cudaStream_t stream);
cudaError_t launch_map(const MapPlan *plan, Fault *fault, cudaStream_t stream);
cudaError_t launch_triangle(const TrianglePlan *plan, cudaStream_t stream);

#ifdef __cplusplus
}
#endif
