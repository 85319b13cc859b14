// The CUDA backend's normalizations, cross-entropy and optimizer steps.
#include "cuda/operations.h"
#include "cuda/ops/hopper.h"
#include "cuda/runtime.h"
#include "kernels/nn/launchers.h"
#include "kernels/nn/likelihood.h"

#define DEFINE_PREPARE(name)                                                                       \
  static Status prepare_##name(const Device *device, const void *plan, Preparation *preparation) { \
    (void)device;                                                                                  \
    preparation->scratch_bytes = name##_scratch_bytes(plan);                                       \
    return STATUS_OK;                                                                              \
  }
DEFINE_PREPARE(likelihood)
DEFINE_PREPARE(optimizer)

static Status prepare_row_norm(const Device *device, const void *plan, Preparation *preparation) {
  (void)device;
  preparation->scratch_bytes = row_norm_scratch_bytes(plan);
  return row_norm_has_kernel(plan) ? STATUS_OK : STATUS_DECLINED;
}

static Status row_norm(const Launch *launch, const void *plan) {
  return cuda_check(launch->device, launch_row_norm(plan, launch->scratch, launch->stream),
                    "normalizing");
}

enum { NORM_IN_CHUNKS, NORM_IN_CLUSTERS, NORM_IN_ROWS };

static Status prepare_channel_norm(const Device *device, const void *plan,
                                   Preparation *preparation) {
  if (batch_norm_suits_rows(plan)) {
    preparation->choice[0] = NORM_IN_ROWS;
    preparation->scratch_bytes =
        batch_norm_rows_scratch_bytes(plan, cuda_device(device)->multiprocessors);
    return STATUS_OK;
  }
  Status status = batch_norm_suits_clusters(plan) ? check_hopper(device) : STATUS_DECLINED;
  preparation->choice[0] = status == STATUS_OK ? NORM_IN_CLUSTERS : NORM_IN_CHUNKS;
  if (status != STATUS_DECLINED || has_folded_work(plan)) return status;
  preparation->scratch_bytes = channel_norm_scratch_bytes(plan);
  return STATUS_OK;
}

static Status channel_norm(const Launch *launch, const void *plan) {
  const CudaDevice *gpu = cuda_device(launch->device);
  char choice = launch->preparation->choice[0];
  cudaError_t error =
      choice == NORM_IN_CLUSTERS ? launch_batch_norm(plan, gpu->ordinal, launch->stream)
      : choice == NORM_IN_ROWS
          ? launch_batch_norm_rows(plan, launch->scratch, gpu->multiprocessors, launch->stream)
          : launch_channel_norm(plan, launch->scratch, launch->stream);
  return cuda_check(launch->device, error, "normalizing");
}

static Status cross_entropy(const Launch *launch, const void *plan) {
  return cuda_check(launch->device, launch_cross_entropy(plan, launch->fault, launch->stream),
                    "starting a cross-entropy");
}

static Status binary_entropy(const Launch *launch, const void *plan) {
  return cuda_check(launch->device, launch_binary_entropy(plan, launch->fault, launch->stream),
                    "starting a cross-entropy");
}

static Status likelihood(const Launch *launch, const void *plan) {
  return cuda_check(launch->device,
                    launch_likelihood(plan, launch->scratch, launch->fault, launch->stream),
                    "starting a log-likelihood");
}

static Status optimize(const Launch *launch, const void *plan) {
  return cuda_check(launch->device,
                    launch_optimizer(plan, launch->scratch, launch->fault, launch->stream),
                    "starting an optimizer's step");
}

const Operation cuda_row_norm = {row_norm, prepare_row_norm};
const Operation cuda_channel_norm = {channel_norm, prepare_channel_norm};
const Operation cuda_cross_entropy = {cross_entropy, .may_fault = cross_entropy_may_fault};
const Operation cuda_binary_entropy = {binary_entropy, .may_fault = any_plan};
const Operation cuda_likelihood = {likelihood, prepare_likelihood, .may_fault = any_plan};
// It raises no fault, but looks for one.
const Operation cuda_optimizer = {optimize, prepare_optimizer, .may_fault = any_plan};
