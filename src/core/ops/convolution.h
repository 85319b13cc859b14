// Convolutions and their gradients, of tensors with any strides.
#pragma once

#include "core/plans/convolution.h"
#include "core/tensor/tensor.h"

typedef struct {
  ConvolutionTensor written;
  Shape shape;                               // of that tensor
  const Tensor *tensor[CONVOLUTION_TENSORS]; // the other two
  const Tensor *bias;                        // for each channel of the result; may be NULL
  ConvolutionWindow window;
  bool composed; // do not ask the backend
} Convolution;

// `result` is resized, or has no storage and receives a contiguous tensor.
Status tensor_convolve(Tensor *result, const Convolution *call);
