// Reporting an element that has no result, such as an index out of range.
#pragma once

#include "core/plans/fault.h"
#include "kernels/common/warp.cuh"

// The fault lies across the bus, so one thread speaks for its warp.
__device__ inline void raise_fault(volatile Fault *fault, FaultKind kind, int64_t value = 0,
                                   int64_t limit = 0) {
  if (threadIdx.x % WARP != __ffs(__activemask()) - 1 || fault->raised) return;
  fault->index = value;
  fault->size = limit;
  __threadfence_system();
  fault->raised = kind;
}
