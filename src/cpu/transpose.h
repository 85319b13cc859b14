// Transposing a block, a square of vectors at a time.
#pragma once

#include "cpu/convert.h"

// The side of its smallest squares, whose 16-byte vectors every processor has.
static inline int64_t transposed_side(Dtype dtype) {
  return 16 >> __builtin_ctzll(dtype_size(dtype));
}

// `to` has packed rows, `from` has packed columns, and they have one dtype. With fewer rows than a
// square it reads a square's worth from each column; with fewer columns, it writes as much to each
// row, in order.
void transpose_block(const Block *to, const Block *from, int64_t rows, int64_t columns);
