// cuDNN, which is opened at first use, and the descriptors of its graph API.
#pragma once

#include "core/device/gpus.h"
#include "cuda/ops/cudnn/api.h"

#define POINTER(Result, name, ...) Result (*name)(__VA_ARGS__);
extern struct Cudnn { CUDNN_FUNCTIONS(POINTER) } cudnn;
#undef POINTER

// Looks for it once in a process. Nothing else here may be called unless it was found.
bool cudnn_is_present(void);
// Fills in the fields about cuDNN.
void cudnn_examine(Installation *installation);

// What this cuDNN cannot do, on this GPU, is STATUS_DECLINED.
Status cudnn_check(int status);

typedef struct {
  int name, type;
  int64_t count;
  const void *values;
} Attribute;

#define ATTRIBUTE(name, type, count, values) \
  { CUDNN_ATTR_##name, CUDNN_TYPE_##type, count, values }

// Creates and finalises a descriptor. The list ends with a count of 0.
Status cudnn_describe(Descriptor *owned, int kind, const Attribute *attributes);
#define DESCRIBE(owned, kind, ...) \
  cudnn_describe(owned, kind, (const Attribute[]){__VA_ARGS__, {0}})

void cudnn_release(Descriptor *owned); // accepts NULL, and leaves NULL
#define OWNED_DESCRIPTOR __attribute__((cleanup(cudnn_release))) Descriptor
