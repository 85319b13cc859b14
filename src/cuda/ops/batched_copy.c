// The CUDA backend's batched copy.
#include "kernels/batched_copy.h"
#include "cuda/operations.h"
#include "cuda/runtime.h"

static Status batched_copy(const Launch *launch, const void *plan) {
  return cuda_check(launch->device, launch_batched_copy(plan, launch->stream), "copying");
}

const Operation cuda_batched_copy = {batched_copy};
