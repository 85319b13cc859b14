// Many copies of one dtype on one device, in any order or all at once: none writes what another
// reads or writes.
#pragma once

#include <stdint.h>

#include "core/base/dtype.h"

// As many as fit the 4 KiB of a kernel's parameters.
enum { MOST_PIECES = 100 };

// A matrix, with strides in elements. The target's rows are contiguous. It has 1 to 2^31 elements.
typedef struct {
  void *to;
  const void *from;
  uint32_t rows, columns;
  uint32_t to_row_stride, from_row_stride, from_column_stride;
} Piece;

// A task's plan ends after the last piece in use.
typedef struct {
  Dtype dtype;
  int count;
  Piece pieces[MOST_PIECES];
} BatchedCopyPlan;
