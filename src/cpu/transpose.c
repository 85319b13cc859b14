#include "cpu/transpose.h"

#include "cpu/vectors.h"

#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (Vector){__VA_ARGS__})
#endif

// The first so many positions that interleave two vectors of n elements, from element i of each.
#define ZIP_2(i, n) (i), (i) + (n)
#define ZIP_4(i, n) ZIP_2(i, n), ZIP_2((i) + 1, n)
#define ZIP_8(i, n) ZIP_4(i, n), ZIP_4((i) + 2, n)
#define ZIP_16(i, n) ZIP_8(i, n), ZIP_8((i) + 4, n)
// With a check at every access, the unrolled squares take minutes to compile.
#ifdef __SANITIZE_ADDRESS__
#define UNROLLED
#else
#define UNROLLED _Pragma("GCC unroll 16")
#endif

// The last square overlaps its neighbour.
static inline int64_t square_start(int64_t wanted, int64_t size, int64_t side) {
  return size < side ? 0 : least(wanted, size - side);
}

// Each perfect shuffle of a square rotates the bits of an element's position by one. Squares are
// taken so as to finish a cache line of each row at a time. Strides count bytes.
#define DEFINE_TRANSPOSE(name, attributes, bits, side)                                            \
  attributes INLINED void square_of_##name(char *to, int64_t to_stride, const char *from,         \
                                           int64_t from_stride, int64_t rows, int64_t columns) {  \
    typedef uint##bits##_t Vector                                                                 \
        __attribute__((vector_size((bits) / 8 * (side)), aligned(1), may_alias));                 \
    enum { SIDE = (side) };                                                                       \
    Vector now[SIDE], next[SIDE];                                                                 \
    UNROLLED for (int k = 0; k < SIDE; k++) {                                                     \
      now[k] = *(const Vector *)from;                                                             \
      from += k + 1 < columns ? from_stride : 0;                                                  \
    }                                                                                             \
    UNROLLED for (int done = 1; done < SIDE; done *= 2) {                                         \
      UNROLLED for (size_t k = 0; k < SIDE / 2; k++) {                                            \
        next[2 * k] = SHUFFLE(now[k], now[SIDE / 2 + k], ZIP_##side(0, SIDE));                    \
        next[2 * k + 1] = SHUFFLE(now[k], now[SIDE / 2 + k], ZIP_##side(SIDE / 2, SIDE));         \
      }                                                                                           \
      UNROLLED for (int k = 0; k < SIDE; k++) now[k] = next[k];                                   \
    }                                                                                             \
    UNROLLED for (int k = 0; k < SIDE; k++, to += to_stride) {                                    \
      if (k < rows) *(Vector *)to = now[k];                                                       \
    }                                                                                             \
  }                                                                                               \
  attributes static void name(char *to, int64_t to_stride, const char *from, int64_t from_stride, \
                              int64_t rows, int64_t columns) {                                    \
    enum { SIZE = (bits) / 8, SIDE = (side), STRIP = CACHE_LINE / SIZE };                         \
    int64_t across = 0;                                                                           \
    for (; across + STRIP <= columns && rows >= SIDE; across += STRIP) {                          \
      for (int64_t down = 0; down < rows; down += SIDE) {                                         \
        int64_t row = least(down, rows - SIDE);                                                   \
        _Pragma("GCC unroll 4") for (int64_t column = across; column < across + STRIP;            \
                                     column += SIDE)                                              \
            square_of_##name(to + row * to_stride + column * SIZE, to_stride,                     \
                             from + column * from_stride + row * SIZE, from_stride, SIDE, SIDE);  \
      }                                                                                           \
    }                                                                                             \
    for (; across < columns; across += SIDE) {                                                    \
      for (int64_t down = 0; down < rows; down += SIDE) {                                         \
        int64_t row = square_start(down, rows, SIDE),                                             \
                column = square_start(across, columns, SIDE);                                     \
        square_of_##name(to + row * to_stride + column * SIZE, to_stride,                         \
                         from + column * from_stride + row * SIZE, from_stride, rows, columns);   \
      }                                                                                           \
    }                                                                                             \
  }
DEFINE_TRANSPOSE(transpose_8, , 8, 16)
DEFINE_TRANSPOSE(transpose_16, , 16, 8)
DEFINE_TRANSPOSE(transpose_32, , 32, 4)
DEFINE_TRANSPOSE(transpose_64, , 64, 2)
typedef __typeof__(transpose_8) Transposer;

// Only AVX-512 interleaves longer vectors in one instruction.
#ifdef __x86_64__
DEFINE_TRANSPOSE(transpose_16_by_16, WITH_AVX512, 16, 16)
DEFINE_TRANSPOSE(transpose_32_by_8, WITH_AVX512, 32, 8)
DEFINE_TRANSPOSE(transpose_32_by_16, WITH_AVX512, 32, 16)
DEFINE_TRANSPOSE(transpose_64_by_8, WITH_AVX512, 64, 8)
#endif

static Transposer *choose(int64_t size, int64_t shorter_side) {
#ifdef __x86_64__
  if (vector_level == VECTORS_AVX512 && shorter_side >= 8) {
    if (size == 8) return transpose_64_by_8;
    if (size == 4) return shorter_side >= 16 ? transpose_32_by_16 : transpose_32_by_8;
    if (size == 2 && shorter_side >= 16) return transpose_16_by_16;
  }
#else
  (void)shorter_side;
#endif
  return size == 1   ? transpose_8
         : size == 2 ? transpose_16
         : size == 4 ? transpose_32
                     : transpose_64;
}

void transpose_block(const Block *to, const Block *from, int64_t rows, int64_t columns) {
  int64_t size = (int64_t)dtype_size(to->dtype);
  choose(size, least(rows, columns))(to->data, to->row_stride * size, from->data,
                                     from->column_stride * size, rows, columns);
}
