// Pooling and upsampling, forward and backward. Every element of the result gathers what it needs
// from one plane of the source, in a fixed order, so no pass needs an atomic addition.
#pragma once

#include "core/base/dtype.h"
#include "core/plans/images.h"

typedef enum { POOL_MAX, POOL_AVERAGE, UPSAMPLE_NEAREST, UPSAMPLE_BILINEAR } PoolingKind;

// `input` and `output` are the lengths of the forward pass's.
typedef struct {
  int input, output;
  int size, stride, padding;  // of pooling's window
  int numerator, denominator; // of upsampling's factor
} PoolingAxis;

// The source is the input, or in the backward pass the output's gradient, and has any strides. The
// result is contiguous and not empty.
typedef struct {
  PoolingKind kind;
  bool backward;
  Dtype dtype;
  PoolingAxis axis[IMAGE_AXES];
  int64_t size[IMAGE_RANK];   // of the result
  int64_t stride[IMAGE_RANK]; // of the source
  const void *source;
  void *result;
  // For POOL_MAX, the place in its window of each output's maximum. The forward pass writes them,
  // unless this is NULL.
  int32_t *winners;
} PoolingPlan;
