// Copies that are mirrored, or have margins. Each fills `owned` with a new tensor.
#pragma once

#include "core/ops/dimensions.h"

Status tensor_flip(Tensor *owned, const Tensor *source, Dimensions dimensions);

typedef enum { PAD_CONSTANT, PAD_REFLECT, PAD_REPLICATE } PadMode;

typedef struct {
  PadMode mode;
  int64_t before[MAX_RANK], after[MAX_RANK]; // not negative
  Scalar number;
  const Tensor *single; // if not NULL, it has the constant in place of `number`
} Padding;

Status tensor_pad(Tensor *owned, const Tensor *source, const Padding *padding);
