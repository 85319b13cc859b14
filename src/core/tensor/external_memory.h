// Tensors over memory that belongs to the program that embeds Lua.
#pragma once

#include "core/tensor/tensor.h"

typedef struct {
  void *data;
  Dtype dtype;
  Shape shape;
  const int64_t *strides; // NULL for contiguous
  void *stream;           // the backend's handle of a stream to follow, or NULL
  void (*release)(void *owner);
  void *owner;
} Loan;

// The device that CUDA calls `ordinal`; -1 is the CPU.
Status loan_device(int ordinal, Device **device);
int loan_ordinal(const Device *device);
// After a failure the memory is still the lender's, and `release` is not called.
Status loan_accept(Tensor *owned, Place *place, const Loan *loan);
