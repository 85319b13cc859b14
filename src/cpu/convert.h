// Copying elements between layouts and dtypes, by the rules of core/base/element.h.
#pragma once

#include "core/base/counts.h"
#include "core/base/dtype.h"

// A matrix of elements. Strides count elements.
typedef struct {
  Dtype dtype;
  void *data;
  int64_t row_stride, column_stride;
} Block;

// Room for a packed block that stays in the first-level cache.
enum { BUFFER_BYTES = 16 << 10 };
typedef union {
#define MEMBER(name, CONSTANT, Stored, Value) \
  _Alignas(64) Stored name[BUFFER_BYTES / sizeof(Stored)];
  DTYPES(MEMBER)
#undef MEMBER
} Buffer;

static inline void swap(int64_t *a, int64_t *b) {
  int64_t former = *a;
  *a = *b;
  *b = former;
}

static inline Block packed(Dtype dtype, void *data, int64_t columns) {
  return (Block){dtype, data, columns, 1};
}

// Makes its rows its columns.
static inline void turn(Block *block) { swap(&block->row_stride, &block->column_stride); }

static inline bool is_packed(const Block *block, int64_t rows, int64_t columns) {
  return (columns == 1 || block->column_stride == 1) && (rows == 1 || block->row_stride == columns);
}

static inline void *block_element(const Block *block, int64_t row, int64_t column) {
  int64_t offset = row * block->row_stride + column * block->column_stride;
  return (char *)block->data + offset * (int64_t)dtype_size(block->dtype);
}

static inline Block block_from(Block block, int64_t row, int64_t column) {
  block.data = block_element(&block, row, column);
  return block;
}

// The two do not overlap.
void convert_between(const Block *target, const Block *source, int64_t rows, int64_t columns);
static inline void convert_block(Block to, Block from, int64_t rows, int64_t columns) {
  convert_between(&to, &from, rows, columns);
}

static inline void convert_elements(Dtype to_dtype, void *to, int64_t to_stride, Dtype from_dtype,
                                    const void *from, int64_t from_stride, int64_t count) {
  convert_block((Block){to_dtype, to, 0, to_stride},
                (Block){from_dtype, (void *)from, 0, from_stride}, 1, count);
}
