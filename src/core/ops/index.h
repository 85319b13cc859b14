// Reading and writing tensors at int64 or int32 indices, which count from 1.
#pragma once

#include "core/plans/index.h"
#include "core/tensor/tensor.h"

typedef struct {
  IndexOp op;
  // Whether `index` is a vector that names whole slices. Otherwise it has an index per element.
  bool slices;
  int dimension;
  const Tensor *index;
  const Tensor *source; // NULL for INDEX_FILL
  Scalar value;
} IndexCall;

// For INDEX_GATHER, `target` is a result as in core/tensor/result.h. Otherwise it changes in place.
Status tensor_index(Tensor *target, const IndexCall *call);
