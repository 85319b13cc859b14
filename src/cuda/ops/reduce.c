// The CUDA backend's reductions, scans, softmax and mode.
#include "cuda/operations.h"
#include "cuda/runtime.h"
#include "kernels/reduce/launchers.h"

#define DEFINE_OPERATION(name, doing)                                                              \
  static Status name(const Launch *launch, const void *plan) {                                     \
    return cuda_check(launch->device, launch_##name(plan, launch->scratch, launch->stream),        \
                      doing);                                                                      \
  }                                                                                                \
  static Status prepare_##name(const Device *device, const void *plan, Preparation *preparation) { \
    (void)device;                                                                                  \
    preparation->scratch_bytes = name##_scratch_bytes(plan);                                       \
    return STATUS_OK;                                                                              \
  }                                                                                                \
  const Operation cuda_##name = {name, prepare_##name};

DEFINE_OPERATION(reduce, "starting a reduction")
DEFINE_OPERATION(scan, "starting a running total")
DEFINE_OPERATION(softmax, "starting a softmax")
