// Tensors over memory that belongs to another library, or to the program that embeds Lua.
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
} ExternalMemory;

// The device that CUDA calls `ordinal`; -1 is the CPU.
Status device_from_ordinal(int ordinal, Device **device);
int device_ordinal(const Device *device);
// Whether the host can read the first and the last of these bytes, of which there is at least one.
bool is_readable(const void *data, size_t bytes);
// After a failure the memory is still the lender's, and `release` is not called.
Status tensor_wrap_external(Tensor *owned, Place *place, const ExternalMemory *external);
