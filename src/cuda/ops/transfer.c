// The CUDA backend's memcpy: host to device, device to host, within a GPU, and peer to peer.
#include "core/plans/transfer.h"
#include "cuda/operations.h"
#include "cuda/runtime.h"

static Status transfer(const Launch *launch, const void *untyped) {
  const TransferPlan *plan = untyped;
  const Device *to = plan->to.device, *from = plan->from.device;
  bool between_gpus = to != from && to->backend == from->backend;
  cudaError_t error =
      between_gpus ? cudaMemcpyPeerAsync(plan->to.data, cuda_device(to)->ordinal, plan->from.data,
                                         cuda_device(from)->ordinal, plan->bytes, launch->stream)
                   : cudaMemcpyAsync(plan->to.data, plan->from.data, plan->bytes, cudaMemcpyDefault,
                                     launch->stream);
  return cuda_check(launch->device, error, "copying");
}

const Operation cuda_transfer = {transfer};
