// The CUDA backend's copies, elementwise operations, random fills, cross products and triangles.
#include "kernels/elementwise.h"
#include "cuda/operations.h"
#include "cuda/runtime.h"

static Status copy(const Launch *launch, const void *plan) {
  return cuda_check(launch->device, launch_copy(plan, launch->stream), "copying");
}

static Status map(const Launch *launch, const void *plan) {
  return cuda_check(launch->device, launch_map(plan, launch->fault, launch->stream),
                    "starting an elementwise kernel");
}

static Status generate(const Launch *launch, const void *plan) {
  return cuda_check(launch->device, launch_generate(plan, launch->stream), "generating numbers");
}

static Status prepare_strided(const Device *device, const void *plan, Preparation *preparation) {
  (void)device, (void)preparation;
  return can_generate_strided(plan) ? STATUS_OK : STATUS_DECLINED;
}

static Status generate_strided(const Launch *launch, const void *plan) {
  return cuda_check(launch->device, launch_generate_strided(plan, launch->stream),
                    "generating numbers");
}

static Status triangle(const Launch *launch, const void *plan) {
  return cuda_check(launch->device, launch_triangle(plan, launch->stream), "copying a triangle");
}

static Status cross(const Launch *launch, const void *plan) {
  return cuda_check(launch->device, launch_cross(plan, launch->stream), "starting cross products");
}

const Operation cuda_copy = {copy}, cuda_cross = {cross}, cuda_triangle = {triangle},
                cuda_generate = {generate};
const Operation cuda_generate_strided = {generate_strided, prepare_strided};
const Operation cuda_map = {map, .may_fault = map_may_fault};
