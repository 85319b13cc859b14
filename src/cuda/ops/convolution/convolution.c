// Convolution on a GPU: our implicit GEMM where it applies, and otherwise cuDNN.
#include "cuda/ops/cudnn/convolution.h"
#include "cuda/operations.h"
#include "cuda/ops/convolution/implicit.h"

typedef enum { BY_CUDNN, BY_IMPLICIT_GEMM } Method;

static Status prepare(const Device *device, const void *untyped, Preparation *preparation) {
  const ConvolutionPlan *plan = untyped;
  Status status = implicit_prepare(device, plan, preparation);
  preparation->choice[0] = status == STATUS_DECLINED ? BY_CUDNN : BY_IMPLICIT_GEMM;
  return status == STATUS_DECLINED ? cudnn_prepare(device, plan, preparation) : status;
}

static Status run(const Launch *launch, const void *plan) {
  return launch->preparation->choice[0] == BY_CUDNN ? cudnn_run(launch, plan)
                                                    : implicit_run(launch, plan);
}

const Operation cuda_convolution = {run, prepare};
