// One pass of a two-dimensional convolution, which as in all neural networks is a correlation:
// y[n, o, r, c] = Σ w[o, i, u, v] · x[n, i, r·stride + u·dilation - padding, and so for c and v].
#pragma once

#include "core/base/dtype.h"
#include "core/plans/images.h"

// The three tensors. A pass writes one of them from the other two: `y` is the forward pass, and `x`
// and `w` receive their gradients, given that of `y`.
typedef enum { CONVOLUTION_X, CONVOLUTION_W, CONVOLUTION_Y, CONVOLUTION_TENSORS } ConvolutionTensor;

// `padding` comes before the first position. The size of `y` says how much follows the last.
typedef struct {
  int64_t stride[IMAGE_AXES], padding[IMAGE_AXES], dilation[IMAGE_AXES];
  int64_t groups;
} ConvolutionWindow;

// All that the choice of a kernel may depend on. It has no padding, so its bytes compare.
typedef struct {
  ConvolutionTensor written;
  Dtype dtype;
  ConvolutionWindow window;
  int64_t size[CONVOLUTION_TENSORS][IMAGE_RANK];
  int64_t channels_last; // whether all three have their second dimension last in memory
} ConvolutionProblem;

enum { CONVOLUTION_ALIGNMENT = 16 };

// The tensors are floating, packed, aligned and not empty. `prepare` must not look at `data`.
typedef struct {
  ConvolutionProblem problem;
  void *data[CONVOLUTION_TENSORS];
  const void *bias; // for each channel of the result. May be NULL, and a backend may decline it
} ConvolutionPlan;

static inline int64_t convolution_count(const ConvolutionProblem *problem,
                                        ConvolutionTensor which) {
  const int64_t *size = problem->size[which];
  return size[0] * size[1] * size[2] * size[3];
}

// A product of the weights with each image, as that lies in memory.
static inline bool convolution_is_pointwise(const ConvolutionProblem *problem) {
  for (int axis = 0; axis < IMAGE_AXES; axis++) {
    int d = IMAGE_HEIGHT + axis;
    if (problem->size[CONVOLUTION_W][d] != 1 || problem->window.stride[axis] != 1 ||
        problem->window.padding[axis] != 0 ||
        problem->size[CONVOLUTION_X][d] != problem->size[CONVOLUTION_Y][d])
      return false;
  }
  return problem->window.groups == 1;
}
