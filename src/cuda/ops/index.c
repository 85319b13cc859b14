#include "cuda/operations.h"
#include "cuda/runtime.h"
#include "kernels/index/launchers.h"

static Status run_index(const Launch *launch, const void *plan) {
  return cuda_check(launch->device, launch_index(plan, launch->fault, launch->stream), "indexing");
}

// CUB asks the current device what it is. If this one cannot be entered, the sort will say so.
static size_t sort_scratch(const Device *device, const void *plan) {
  CUDA_SCOPE previous = NULL;
  return cuda_enter(device, &previous) == STATUS_OK ? sort_scratch_bytes(plan) : 0;
}

static Status sort(const Launch *launch, const void *plan) {
  return cuda_check(launch->device, launch_sort(plan, launch->scratch, launch->stream), "sorting");
}

static Status mask(const Launch *launch, const void *plan) {
  return cuda_check(launch->device, launch_mask(plan, launch->fault, launch->stream),
                    "applying a mask");
}

const Operation cuda_index = {run_index, .checks_indices = true};
const Operation cuda_sort = {sort, sort_scratch};
const Operation cuda_mask = {mask, .checks_indices = true};
