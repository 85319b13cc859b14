// A joint traversal of a few tensors of one shape, in as few dimensions as their strides allow.
#pragma once

#include <stdint.h>

#include "core/base/rank.h"

enum { MAX_OPERANDS = 4 };

// Operand 0 is the result, whose smallest stride comes last. Rank and count are at least 1. An
// absent operand has no data and strides of 0. Strides count elements.
typedef struct {
  int rank;
  int64_t count;
  int64_t size[MAX_RANK];
  int64_t stride[MAX_OPERANDS][MAX_RANK];
  void *data[MAX_OPERANDS];
} Walk;
