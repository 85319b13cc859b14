// The negative log-likelihood of class numbers. The scores' second dimension is the classes.
#pragma once

#include "core/tensor/tensor.h"

typedef struct {
  const Tensor *scores;  // on the way backward their gradient, contiguous and filled with zeros
  const Tensor *targets; // int64, one for each line of classes
  const Tensor *weight;  // of each class; may be NULL
  bool averages;
  int64_t ignored;
} LikelihoodCall;

// `sums` has no storage, and receives the loss and the sum of the targets' weights.
Status tensor_likelihood(Tensor *sums, const LikelihoodCall *call);
Status tensor_likelihood_backward(const LikelihoodCall *call);
