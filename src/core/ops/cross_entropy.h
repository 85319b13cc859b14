// The mean cross-entropy of logits, whose last dimension is the classes, against class numbers.
#pragma once

#include "core/tensor/tensor.h"

typedef struct {
  const Tensor *logits, *targets;
  const Tensor *weight; // of each class; may be NULL
  double smoothing;
  bool ignores;
  int64_t ignored;
  bool overwrites; // the logits' gradient may take their place
} CrossEntropyCall;

// The results have no storage, and receive new tensors.
Status tensor_cross_entropy(Tensor *loss, Tensor *statistics, const CrossEntropyCall *call);
// `gradient` is the loss's.
Status tensor_cross_entropy_backward(Tensor *result, const Tensor *gradient,
                                     const Tensor *statistics, const CrossEntropyCall *call);

// The loss of each logit, in a vector of float32 or float64, against the probability beside it.
Status tensor_binary_entropy(Tensor *losses, const Tensor *logits, const Tensor *targets);
