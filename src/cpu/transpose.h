// Transposing a block in 16-byte vectors, which every processor has.
#pragma once

#include "cpu/convert.h"

// The side of the squares that it works in.
static inline int64_t transposed_side(Dtype dtype) {
  return 16 >> __builtin_ctzll(dtype_size(dtype));
}

// `to` has packed rows, `from` has packed columns, and they have one dtype. With fewer rows than a
// square it reads a square's worth from each column; with fewer columns, it writes as much to each
// row, in order.
void transpose_block(const Block *to, const Block *from, int64_t rows, int64_t columns);
