// Helpers for the optional operands of neural-network operations, such as weights and biases.
#pragma once

#include "core/tensor/tensor.h"

// These take NULL, or a tensor without storage, for an absent one.
static inline const Tensor *if_present(const Tensor *tensor) {
  return tensor && tensor->storage ? tensor : NULL;
}
static inline void *data_if_present(const Tensor *tensor) {
  return if_present(tensor) ? tensor_data(tensor) : NULL;
}
#define READING(tensor) reading(if_present(tensor))
#define WRITING(tensor) writing(if_present(tensor))

// Gives a contiguous vector of `length` in `dtype`, on the input's device, or nothing for NULL. The
// given one's dtype must be computed in the same as the input's. `what` is "the weight", say.
Status adapt_vector(Tensor *owned, const Tensor *given, const char *what, int64_t length,
                    Dtype dtype, const Tensor *input);
// A new vector in the input's compute dtype.
Status create_vector(Tensor *owned, int64_t length, const Tensor *input);
