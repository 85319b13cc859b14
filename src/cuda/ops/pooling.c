// The CUDA backend's pooling and upsampling.
#include "kernels/pooling.h"
#include "cuda/operations.h"
#include "cuda/runtime.h"

static Status pool(const Launch *launch, const void *plan) {
  return cuda_check(launch->device, launch_pooling(plan, launch->stream), "pooling or upsampling");
}

const Operation cuda_pooling = {pool};
