// The CUDA backend's attention and rotary position embedding.
#include "cuda/operations.h"
#include "cuda/runtime.h"
#include "kernels/attention/launchers.h"

static AttentionGpu gpu_of(const Device *device) {
  return (AttentionGpu){cuda_device(device)->ordinal, cuda_device(device)->multiprocessors};
}

static Status prepare_attention(const Device *device, const void *plan, Preparation *preparation) {
  CUDA_ENTER(device);
  if (!attention_has_kernel(plan, gpu_of(device))) return STATUS_DECLINED;
  preparation->scratch_bytes = attention_scratch_bytes(plan, gpu_of(device));
  return STATUS_OK;
}

static Status attention(const Launch *launch, const void *plan) {
  return cuda_check(launch->device,
                    launch_attention(plan, gpu_of(launch->device), launch->scratch, launch->stream),
                    "starting attention");
}

static Status rotary(const Launch *launch, const void *plan) {
  return cuda_check(launch->device, launch_rotary(plan, launch->stream), "starting a rotation");
}

const Operation cuda_attention = {attention, prepare_attention};
const Operation cuda_rotary = {rotary};
