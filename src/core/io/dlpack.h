// Exchanging tensors with other libraries through DLPack 1, with no copy.
#pragma once

#include "core/tensor/external_memory.h"

// The layout of DLManagedTensorVersioned, with its DLTensor spelled out.
typedef struct Dlpack {
  uint32_t major, minor;
  void *context;
  void (*deleter)(struct Dlpack *self);
  uint64_t flags;
  void *data;
  int32_t device_type, device_id;
  int32_t rank;
  uint8_t code, bits;
  uint16_t lanes;
  int64_t *sizes, *strides;
  uint64_t byte_offset;
} Dlpack;

// The receiver calls its deleter, on any thread and at any time. Until then the memory stays.
Status dlpack_export(const Tensor *tensor, Dlpack **exported);
// The description borrows from it, and its `release` calls the deleter.
Status dlpack_describe(Dlpack *given, Device **device, ExternalMemory *external);
