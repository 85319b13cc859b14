// Convolution on a GPU: by one of our two kernels where that is the faster, or else by cuDNN.
#include "cuda/ops/cudnn/convolution.h"
#include "cuda/operations.h"
#include "cuda/ops/convolution/implicit.h"
#include "cuda/runtime.h"
#include "kernels/convolution/direct.h"
#include "kernels/convolution/implicit.h"

typedef enum { BY_CUDNN, BY_DIRECT_SUMS, BY_IMPLICIT_GEMM } Method;

enum { LONGEST_DIRECT_SUM = 1024 }; // which one thread makes

// Ours count in 32 bits, even where a window or a strip of pixels reaches outside the image.
static bool fits_32_bits(const ConvolutionProblem *problem) {
  const ConvolutionWindow *window = &problem->window;
  double area = 1;
  for (int axis = 0; axis < IMAGE_AXES; axis++) {
    int d = IMAGE_HEIGHT + axis;
    area *= (double)(problem->size[CONVOLUTION_X][d] + window->padding[axis] +
                     problem->size[CONVOLUTION_Y][d] * window->stride[axis] +
                     problem->size[CONVOLUTION_W][d] * window->dilation[axis]);
  }
  for (int t = 0; t < CONVOLUTION_TENSORS; t++)
    if (convolution_count(problem, t) > IMPLICIT_MOST_ITEMS) return false;
  return 16 * area <= IMPLICIT_MOST_ITEMS;
}

// Measured on an H100 and an H200.
static bool suits_direct_sums(const ConvolutionProblem *problem) {
  const ConvolutionWindow *window = &problem->window;
  for (int axis = 0; axis < IMAGE_AXES; axis++)
    if (window->stride[axis] > 1 && window->dilation[axis] > 1) return false;
  const int64_t *w = problem->size[CONVOLUTION_W];
  int64_t inputs = w[1], outputs = w[0] / window->groups, taps = w[IMAGE_HEIGHT] * w[IMAGE_WIDTH];
  int64_t wider = inputs > outputs ? inputs : outputs, narrower = inputs + outputs - wider;
  if (problem->dtype == DTYPE_FLOAT64 || wider * taps > LONGEST_DIRECT_SUM) return false;
  if (inputs * outputs <= 32) return true;
  if (problem->dtype != DTYPE_FLOAT32 || window->groups == 1) return false;
  // In microseconds for a group. The implicit GEMM has launches of its own for each.
  double entries =
      (double)convolution_count(problem, CONVOLUTION_Y) / (double)w[0] * (double)(wider * taps);
  return entries * (double)narrower / 8e6 < 15 + entries / 1.1e6;
}

// Only cuDNN takes that layout, and it pays where that can use the tensor cores on it as it is.
static bool suits_channels_last(const Device *device, const ConvolutionProblem *problem) {
  const int64_t *w = problem->size[CONVOLUTION_W];
  return dtype_size(problem->dtype) == 2 && cuda_device(device)->capability >= 80 &&
         w[1] % 8 == 0 && w[0] / problem->window.groups % 8 == 0;
}

static Status prepare(const Device *device, const void *untyped, Preparation *preparation) {
  const ConvolutionPlan *plan = untyped;
  bool fits = fits_32_bits(&plan->problem);
  if (plan->problem.channels_last && !suits_channels_last(device, &plan->problem))
    return STATUS_DECLINED;
  if (fits && suits_direct_sums(&plan->problem)) {
    preparation->choice[0] = BY_DIRECT_SUMS;
    preparation->scratch_bytes = direct_convolution_scratch_bytes(plan);
    return STATUS_OK;
  }
  Status status = fits ? implicit_prepare(device, plan, preparation) : STATUS_DECLINED;
  preparation->choice[0] = status == STATUS_DECLINED ? BY_CUDNN : BY_IMPLICIT_GEMM;
  return status == STATUS_DECLINED ? cudnn_prepare(device, plan, preparation) : status;
}

static Status run(const Launch *launch, const void *plan) {
  switch (launch->preparation->choice[0]) {
  case BY_CUDNN: return cudnn_run(launch, plan);
  case BY_IMPLICIT_GEMM: return implicit_run(launch, plan);
  default:
    return cuda_check(launch->device,
                      launch_direct_convolution(plan, launch->scratch, launch->stream),
                      "starting a convolution");
  }
}

const Operation cuda_convolution = {run, prepare};
