// Layer, RMS, batch and group normalization.
#pragma once

#include "core/tensor/tensor.h"

// Only `input` is always there. Parameters and running statistics may have any dtype that is
// computed in the same one as the input's.
typedef struct {
  const Tensor *input, *weight, *bias;
  double epsilon;
  const Tensor *gradient, *statistics; // on the way backward: the output's, and those from forward

  bool centered; // rows only

  int64_t groups; // channels only, like the rest: 0 for batch normalization
  bool uses_running;
  double momentum;
  const Tensor *running_mean, *running_variance, *batches;
  Tensor *into; // may be NULL; is resized and gets the result too, sharing its memory if it can
} NormCall;

// Tensors without storage, which receive new ones.
typedef struct {
  Tensor *result;     // the output, or the input's gradient
  Tensor *statistics; // forward only
  Tensor *weight_gradient,
      *bias_gradient; // backward only; rows have them if they have a weight or bias
} NormResults;

// Over the last dimension.
Status tensor_row_norm(const NormResults *results, const NormCall *call);
// The channels are the second dimension. If the input keeps them last in memory, so does the
// result.
Status tensor_channel_norm(const NormResults *results, const NormCall *call);
