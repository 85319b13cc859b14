// The CUDA backend's indexing, sorting and masks.
#include "cuda/operations.h"
#include "cuda/runtime.h"
#include "kernels/index/launchers.h"

static Status prepare_index(const Device *device, const void *untyped, Preparation *preparation) {
  const IndexPlan *plan = untyped;
  if (!plan->by_places) return STATUS_OK;
  CUDA_ENTER(device); // CUB asks the current device what it is
  preparation->scratch_bytes = pairs_scratch_bytes(plan->walk.count);
  return STATUS_OK;
}

static Status run_index(const Launch *launch, const void *untyped) {
  const IndexPlan *plan = untyped;
  int shared_bytes = cuda_device(launch->device)->shared_bytes;
  return cuda_check(launch->device,
                    plan->by_places
                        ? launch_sorted_add(plan, launch->scratch, launch->fault, launch->stream)
                        : launch_index(plan, shared_bytes, launch->fault, launch->stream),
                    "indexing");
}

static Status prepare_sort(const Device *device, const void *plan, Preparation *preparation) {
  CUDA_ENTER(device);
  preparation->scratch_bytes = sort_scratch_bytes(plan);
  return STATUS_OK;
}

static Status sort(const Launch *launch, const void *plan) {
  return cuda_check(launch->device, launch_sort(plan, launch->scratch, launch->stream), "sorting");
}

static Status mask(const Launch *launch, const void *plan) {
  return cuda_check(launch->device, launch_mask(plan, launch->fault, launch->stream),
                    "applying a mask");
}

const Operation cuda_index = {run_index, prepare_index, .may_fault = any_plan};
const Operation cuda_sort = {sort, prepare_sort};
const Operation cuda_mask = {mask, .may_fault = any_plan};
