// Reporting an index that is out of range.
#pragma once

#include "core/plans/fault.h"
#include "kernels/common/warp.cuh"

// The fault lies across the bus, so one thread speaks for its warp.
__device__ inline void raise_fault(volatile Fault *fault, int64_t index, int64_t size) {
  if (threadIdx.x % WARP != __ffs(__activemask()) - 1 || fault->raised) return;
  fault->index = index;
  fault->size = size;
  __threadfence_system();
  fault->raised = true;
}
