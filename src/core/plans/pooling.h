// Pooling and upsampling, forward and backward. Every element of the result gathers what it needs
// from one plane of the source, in a fixed order, so no pass needs an atomic addition.
#pragma once

#include "core/base/dtype.h"
#include "core/plans/images.h"
#include "core/plans/shared.h"

// The adaptive kinds divide an axis evenly among the outputs, rounding each window outwards.
typedef enum {
  POOL_MAX,
  POOL_AVERAGE,
  ADAPTIVE_MAX,
  ADAPTIVE_AVERAGE,
  UPSAMPLE_NEAREST,
  UPSAMPLE_BILINEAR
} PoolingKind;

SHARED_FUNCTION bool takes_maximum(PoolingKind kind) {
  return kind == POOL_MAX || kind == ADAPTIVE_MAX;
}

SHARED_FUNCTION bool takes_average(PoolingKind kind) {
  return kind == POOL_AVERAGE || kind == ADAPTIVE_AVERAGE;
}

SHARED_FUNCTION bool is_adaptive(PoolingKind kind) {
  return kind == ADAPTIVE_MAX || kind == ADAPTIVE_AVERAGE;
}

// `input` and `output` are the lengths of the forward pass's.
typedef struct {
  int input, output;
  int size, stride, padding;  // of pooling's window
  int dilation;               // above 1 only for POOL_MAX
  bool counts_padding;        // in an average
  int numerator, denominator; // of upsampling's factor
  bool aligns_corners;        // the first output's centre is the first input's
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
  // The position of each output's maximum in its plane of the input, counted from 1. The forward
  // pass writes them, unless this is NULL.
  void *winners;
  Dtype winner_dtype; // int64, or int32 if that holds them
} PoolingPlan;
