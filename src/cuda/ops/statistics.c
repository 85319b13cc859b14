// The CUDA backend's histograms and multinomial sampling.
#include "kernels/statistics.h"
#include "cuda/operations.h"
#include "cuda/runtime.h"

static Status prepare_histogram(const Device *device, const void *plan, Preparation *preparation) {
  (void)device;
  preparation->scratch_bytes = histogram_scratch_bytes(plan);
  return STATUS_OK;
}

static Status histogram(const Launch *launch, const void *plan) {
  return cuda_check(launch->device,
                    launch_histogram(plan, launch->scratch, launch->fault, launch->stream),
                    "starting a histogram");
}

static Status multinomial(const Launch *launch, const void *plan) {
  return cuda_check(launch->device, launch_multinomial(plan, launch->fault, launch->stream),
                    "drawing by weight");
}

static Status mode(const Launch *launch, const void *plan) {
  return cuda_check(launch->device, launch_mode(plan, launch->stream), "finding modes");
}

const Operation cuda_mode = {mode};
const Operation cuda_histogram = {histogram, prepare_histogram, .may_fault = any_plan};
const Operation cuda_multinomial = {multinomial, .may_fault = any_plan};
