#include "cpu/convert.h"

#include "core/base/bytes.h"
#include "core/base/element.h"
#include "cpu/halves.h"
#include "cpu/transpose.h"
#include "cpu/vectors.h"

enum { SHORT_ROW = 8, FEWEST_TRANSPOSED = 3, MANY_ROWS = 32, LONG_ROW = 64 };

// The string instructions need not fetch what they overwrite, but are slow to start.
#ifdef __x86_64__
#define FILL(target, value, count)                                                            \
  do {                                                                                        \
    void *next = (target);                                                                    \
    int64_t left = (count);                                                                   \
    if (left * sizeof(value) > BUFFER_BYTES)                                                  \
      __asm__ volatile("rep stos %2, (%0)" : "+D"(next), "+c"(left) : "a"(value) : "memory"); \
    else                                                                                      \
      SIMD for (int64_t i = 0; i < left; i++)(target)[i] = (value);                           \
  } while (0)
#else
#define FILL(target, value, count) SIMD for (int64_t i = 0; i < (count); i++)(target)[i] = (value)
#endif

// Bits are moved, so that NaN payloads survive.
#define DEFINE_MOVES(bits)                                                                     \
  typedef uint##bits##_t Bits##bits __attribute__((may_alias));                                \
  VECTORIZED(move_##bits, (const Block *to, const Block *from, int64_t rows, int64_t columns), \
             (to, from, rows, columns)) {                                                      \
    int64_t to_step = to->column_stride, step = from->column_stride;                           \
    for (int64_t row = 0; row < rows; row++) {                                                 \
      Bits##bits *restrict target = (Bits##bits *)to->data + row * to->row_stride;             \
      const Bits##bits *restrict source = (Bits##bits *)from->data + row * from->row_stride;   \
      if (to_step == 1 && step == 1) {                                                         \
        memcpy(target, source, columns * sizeof *target);                                      \
      } else if (to_step == 1 && step == 0) {                                                  \
        const Bits##bits value = *source;                                                      \
        if (value == 0 || (bits) == 8)                                                         \
          memset(target, (uint8_t)value, columns * sizeof *target);                            \
        else                                                                                   \
          FILL(target, value, columns);                                                        \
      } else if (to_step == 1 && step == -1) {                                                 \
        SIMD for (int64_t i = 0; i < columns; i++) target[i] = source[-i];                     \
      } else if (to_step == 1 && step == -2) {                                                 \
        SIMD for (int64_t i = 0; i < columns; i++) target[i] = source[-2 * i];                 \
      } else if (to_step == 1 && step == 2) {                                                  \
        SIMD for (int64_t i = 0; i < columns; i++) target[i] = source[2 * i];                  \
      } else {                                                                                 \
        _Pragma("GCC unroll 4") for (int64_t i = 0; i < columns; i++) target[i * to_step] =    \
            source[i * step];                                                                  \
      }                                                                                        \
    }                                                                                          \
  }
DEFINE_MOVES(8)
DEFINE_MOVES(16)
DEFINE_MOVES(32)
DEFINE_MOVES(64)

typedef void Move(const Block *to, const Block *from, int64_t rows, int64_t columns);

static Move *const moves[] = {[1] = move_8, [2] = move_16, [4] = move_32, [8] = move_64};

// Makes the rows of both blocks their columns.
INLINED void turn_both(Block *to, Block *from, int64_t *rows, int64_t *columns) {
  turn(to), turn(from);
  swap(rows, columns);
}

static void move_block(Block to, Block from, int64_t rows, int64_t columns) {
  size_t size = dtype_size(to.dtype);
  if (rows > 1 && to.row_stride < to.column_stride) turn_both(&to, &from, &rows, &columns);
  if (to.column_stride == 1 && from.row_stride == 1 && from.column_stride > 1) {
    const int64_t side = transposed_side(to.dtype);
    if (rows >= side && columns >= side) {
      transpose_block(&to, &from, rows, columns);
      return;
    }
    // Where a short side is packed, a square's excess falls on the next lines, which come later. So
    // only the last few are left to do.
    const int64_t left = side / FEWEST_TRANSPOSED;
    if (rows >= side + left && columns >= FEWEST_TRANSPOSED && to.row_stride == columns) {
      transpose_block(&to, &from, rows - left, columns);
      to = block_from(to, rows - left, 0), from = block_from(from, rows - left, 0), rows = left;
    } else if (columns >= side + left && rows >= FEWEST_TRANSPOSED && from.column_stride == rows) {
      transpose_block(&to, &from, rows, columns - left);
      to = block_from(to, 0, columns - left), from = block_from(from, 0, columns - left),
      columns = left;
    }
  }
  if (columns < SHORT_ROW && rows > columns) turn_both(&to, &from, &rows, &columns);
  moves[size](&to, &from, rows, columns);
}

#define STORE_AS(name, CONSTANT, Stored)                                                          \
  case DTYPE_##CONSTANT:                                                                          \
    SIMD for (int64_t i = 0; i < count; i++)((Stored *)to)[i] = AS_##CONSTANT(load_##name(x[i])); \
    break;
#define DEFINE_CONVERSION(name, CONSTANT, Stored, Value)                               \
  VECTORIZED(convert_##name, (Dtype dtype, void *to, const void *from, int64_t count), \
             (dtype, to, from, count)) {                                               \
    const Stored *x = from;                                                            \
    switch (dtype) {                                                                   \
      STORE_AS(name, FLOAT32, float)                                                   \
      STORE_AS(name, FLOAT64, double)                                                  \
      STORE_AS(name, FLOAT16, uint16_t)                                                \
      STORE_AS(name, BFLOAT16, uint16_t)                                               \
      STORE_AS(name, INT64, int64_t)                                                   \
      STORE_AS(name, INT32, int32_t)                                                   \
      STORE_AS(name, UINT8, uint8_t)                                                   \
    }                                                                                  \
  }
DTYPES(DEFINE_CONVERSION)

#define CONVERSION(name, CONSTANT, Stored, Value) convert_##name,
static void (*const conversions[])(Dtype, void *, const void *, int64_t) = {DTYPES(CONVERSION)};

static void convert_packed(Dtype to_dtype, void *to, Dtype from_dtype, const void *from,
                           int64_t count) {
  if (to_dtype == DTYPE_FLOAT32 && from_dtype == DTYPE_FLOAT16)
    widen_halves(to, from, count);
  else if (to_dtype == DTYPE_FLOAT16 && from_dtype == DTYPE_FLOAT32)
    narrow_to_halves(to, from, count);
  else
    conversions[from_dtype](to_dtype, to, from, count);
}

static bool has_long_rows(const Block *block, int64_t rows, int64_t columns) {
  return block->column_stride == 1 && (columns >= LONG_ROW || is_packed(block, rows, columns));
}

// Both have packed rows.
static void convert_rows(const Block *to, const Block *from, int64_t rows, int64_t columns) {
  if (is_packed(to, rows, columns) && is_packed(from, rows, columns)) columns *= rows, rows = 1;
  for (int64_t row = 0; row < rows; row++)
    convert_packed(to->dtype, block_element(to, row, 0), from->dtype, block_element(from, row, 0),
                   columns);
}

// A side that `packs` or `unpacks` fits a buffer.
static void convert_through_buffers(Block to, Block from, int64_t rows, int64_t columns, bool packs,
                                    bool unpacks) {
  Buffer buffers[2];
  Block before = packed(from.dtype, &buffers[0], columns),
        after = packed(to.dtype, &buffers[1], columns);
  if (packs) move_block(before, from, rows, columns);
  convert_rows(unpacks ? &after : &to, packs ? &before : &from, rows, columns);
  if (unpacks) move_block(to, after, rows, columns);
}

static bool rows_join(const Block *block, int64_t columns) {
  return block->row_stride == columns * block->column_stride;
}

void convert_between(const Block *target, const Block *source, int64_t rows, int64_t columns) {
  if (rows == 0 || columns == 0) return;
  if (rows == 1 && target->dtype == source->dtype) {
    moves[dtype_size(target->dtype)](target, source, 1, columns);
    return;
  }
  if (rows == 1 && is_packed(target, 1, columns) && is_packed(source, 1, columns)) {
    convert_packed(target->dtype, target->data, source->dtype, source->data, columns);
    return;
  }
  Block to = {target->dtype, target->data, target->row_stride, target->column_stride},
        from = {source->dtype, source->data, source->row_stride, source->column_stride};
  if (columns == 1) turn_both(&to, &from, &rows, &columns);
  if (rows > 1 && rows_join(&to, columns) && rows_join(&from, columns)) columns *= rows, rows = 1;
  if (to.dtype == from.dtype) {
    move_block(to, from, rows, columns);
    return;
  }
  bool packs = !has_long_rows(&from, rows, columns), unpacks = !has_long_rows(&to, rows, columns);
  if (!packs && !unpacks) {
    convert_rows(&to, &from, rows, columns);
    return;
  }
  const int64_t capacity = BUFFER_BYTES / (int64_t)larger(packs ? dtype_size(from.dtype) : 1,
                                                          unpacks ? dtype_size(to.dtype) : 1);
  int64_t width = least(columns, capacity / least(rows, MANY_ROWS)), height = capacity / width;
  for (int64_t row = 0; row < rows; row += height) {
    for (int64_t column = 0; column < columns; column += width) {
      convert_through_buffers(block_from(to, row, column), block_from(from, row, column),
                              least(height, rows - row), least(width, columns - column), packs,
                              unpacks);
    }
  }
}
