#include "cpu/lanes.h"

#include <float.h>
#include <math.h>

#include "cpu/vectors.h"

#define EACH_LANE(count) SIMD for (int64_t lane = 0; lane < (count); lane++)
#define ADD(a, b) ((a) + (b))
#define MULTIPLY(a, b) ((a) * (b))
#define MULTIPLY_REALS(a, b) (fabs((a) * (b)) < DBL_MIN ? 0 : (a) * (b))
#define LARGER(a, b) ((b) > (a) || (b) != (b) ? (b) : (a))
#define SMALLER(a, b) ((b) < (a) || (b) != (b) ? (b) : (a))
#define COMBINE_INTO(COMBINE, target, value)                    \
  {                                                             \
    const __typeof__(target) so_far = (target), next = (value); \
    (target) = COMBINE(so_far, next);                           \
  }

void lanes_start(Lanes *lanes, Pass pass, bool is_real, int count) {
  static const struct {
    double real;
    int64_t integer;
  } nothing[PASS_POSITION + 1] = {[PASS_PRODUCT] = {1, 1},
                                  [PASS_LARGEST] = {-INFINITY, INT64_MIN},
                                  [PASS_SMALLEST] = {INFINITY, INT64_MAX},
                                  [PASS_POSITION] = {0, INT64_MAX}};
  lanes->pass = pass;
  lanes->is_real = is_real;
  Wide first = gives_reals(lanes) ? (Wide){.real = nothing[pass].real}
                                  : (Wide){.integer = nothing[pass].integer};
  for (int i = 0; i < count; i++) lanes->first[i] = first;
  for (int i = 0; i < count && pass == PASS_DEVIATIONS; i++) lanes->second[i].real = 0;
}

void lanes_merge(Lanes *lanes, const Wide *first, const Wide *second, int count) {
#define MERGE(part, field, COMBINE) \
  EACH_LANE(count) COMBINE_INTO(COMBINE, lanes->part[lane].field, (part)[lane].field)
#define MERGE_EITHER(REALS, INTEGERS) \
  if (gives_reals(lanes)) MERGE(first, real, REALS) else MERGE(first, integer, INTEGERS)
  switch (lanes->pass) {
  case PASS_LARGEST: MERGE_EITHER(LARGER, LARGER) break;
  case PASS_POSITION:
  case PASS_SMALLEST: MERGE_EITHER(SMALLER, SMALLER) break;
  case PASS_PRODUCT: MERGE_EITHER(MULTIPLY_REALS, MULTIPLY) break;
  case PASS_DEVIATIONS: MERGE(second, real, ADD) __attribute__((fallthrough));
  default: MERGE_EITHER(ADD, ADD)
  }
}

void lanes_collapse(Lanes *lanes, int count) {
  for (int kept; count > 1; count = kept) {
    kept = (count + 1) / 2;
    lanes_merge(lanes, lanes->first + kept, lanes->second + kept, count - kept);
  }
}

// A term may use the element x, its pair y, its `row` in the strip, and its line's `pivot`.
#define ADD_TERM(COMBINE, term, x_at, y_at, row_is, pivot_is)     \
  {                                                               \
    __attribute__((unused)) const Element x = (x_at), y = (y_at); \
    __attribute__((unused)) const int row = (int)(row_is);        \
    __attribute__((unused)) const Widest pivot = (pivot_is);      \
    __typeof__(running[0]) next = term;                           \
    const __typeof__(next) so_far = running[lane];                \
    running[lane] = COMBINE(so_far, next);                        \
  }

#define ADD_ALONE(COMBINE, term, at) \
  ADD_TERM(COMBINE, term, run[(at) + lane], paired[(at) + lane], (at) + lane, line_pivot)
// Unrolled once it is vectorised, so that the running values stay in registers.
#define EACH_WAY(count) \
  _Pragma("GCC unroll 4") for (int64_t lane = 0; lane < (int64_t)(count); lane++)
#define HALVE(COMBINE, by)                                                                  \
  if (IS_REAL) {                                                                            \
    EACH_WAY(WAYS / (by)) COMBINE_INTO(COMBINE, running[lane], running[WAYS / (by) + lane]) \
  }

// Within a strip the running values are `Narrow`; `widened` makes a lane's value from one, v. A
// line alone is dealt out among 256 bytes of them, which are then merged: floats pairwise.
// clang-format off
#define FOLD_ALONE(Narrow, target, nothing, COMBINE, term, widened)                               \
  for (int line = 0; line < count && strip->alone; line++) {                                      \
    const Element *run = xs + line * x_block->column_stride;                                      \
    const Element *paired = ys + line * y_block->column_stride;                                   \
    const Widest line_pivot = pivots[line];                                                       \
    enum { WAYS = 256 / sizeof(Narrow), IS_REAL = (Narrow)1 / 2 > 0 };                            \
    _Alignas(64) Narrow running[WAYS];                                                            \
    EACH_WAY(WAYS) running[lane] = (nothing);                                                     \
    int64_t done = 0;                                                                             \
    for (; done + WAYS <= rows; done += WAYS) {                                                   \
      prefetch_all(run + done, PREFETCH_BYTES, WAYS * sizeof(Element));                           \
      EACH_WAY(WAYS) ADD_ALONE(COMBINE, term, done)                                               \
    }                                                                                             \
    if (done == 0) {                                                                              \
      EACH_LANE(rows) ADD_ALONE(COMBINE, term, 0)                                                 \
    } else { /* The rest are the end of a step that overlaps the last. */                         \
      const int repeated = WAYS - (int)(rows - done);                                             \
      EACH_WAY(WAYS)                                                                              \
        ADD_ALONE(COMBINE, (term); if ((int)lane < repeated) next = (nothing), rows - WAYS)       \
    }                                                                                             \
    HALVE(COMBINE, 2) HALVE(COMBINE, 4) HALVE(COMBINE, 8)                                         \
    HALVE(COMBINE, 16) HALVE(COMBINE, 32) HALVE(COMBINE, 64)                                      \
    __typeof__(target(0)) total = target(line);                                                   \
    for (int lane = 0; lane < (IS_REAL ? 1 : WAYS); lane++) {                                     \
      const Narrow v = running[lane];                                                             \
      COMBINE_INTO(COMBINE, total, widened)                                                       \
    }                                                                                             \
    target(line) = total;                                                                         \
  }
#define FOLD_ABREAST(Narrow, target, nothing, COMBINE, term, widened)                             \
  if (!strip->alone) {                                                                            \
    _Alignas(64) Narrow running[MOST_LANES];                                                      \
    EACH_LANE(count) running[lane] = (nothing);                                                   \
    for (int64_t r = 0; r < rows; r++) {                                                          \
      prefetch_all(xs + r * x_stride, ahead, count * sizeof(Element));                            \
      EACH_LANE(count)                                                                            \
        ADD_TERM(COMBINE, term, xs[r * x_stride + lane], ys[r * y_stride + lane], r, pivots[lane])\
    }                                                                                             \
    EACH_LANE(count) {                                                                            \
      const Narrow v = running[lane];                                                             \
      COMBINE_INTO(COMBINE, target(lane), widened)                                                \
    }                                                                                             \
  }
#define FOLD(...) FOLD_ALONE(__VA_ARGS__) FOLD_ABREAST(__VA_ARGS__)

#define IS_SOUGHT(x) (((x) == (Element)pivot) | ((x) != (x)))
// clang-format on

#define REAL(lane) lanes->first[lane].real
#define SECOND(lane) lanes->second[lane].real
#define INTEGER(lane) lanes->first[lane].integer

#define REAL_CASES                                                                            \
  case PASS_SQUARES: FOLD(double, REAL, 0, ADD, (double)x *x, v) break;                       \
  case PASS_DISTANCE: FOLD(double, REAL, 0, ADD, ((double)x - y) * ((double)x - y), v) break; \
  case PASS_PRODUCT: FOLD(double, REAL, 1, MULTIPLY_REALS, x, v) break;                       \
  case PASS_DEVIATIONS:                                                                       \
    FOLD(double, REAL, 0, ADD, x - pivot, v)                                                  \
    FOLD(double, SECOND, 0, ADD, (x - pivot) * (x - pivot), v) break;
#define INTEGER_CASES \
  default: FOLD(int64_t, INTEGER, 1, MULTIPLY, x, v) break;

// `Count` is as wide as an element, and `Sum` holds any sum within a strip.
#define DEFINE_ADD(name, Stored, Count, Sum, FIRST, lowest, highest, CASES)                   \
  VECTORIZED(add_##name,                                                                      \
             (Lanes * lanes, const Block *x_block, const Block *y_block, const Strip *strip), \
             (lanes, x_block, y_block, strip)) {                                              \
    typedef Stored Element;                                                                   \
    typedef __typeof__(FIRST(0)) Widest;                                                      \
    const Element *xs = x_block->data, *ys = y_block->data;                                   \
    const Widest *pivots = (const Widest *)lanes->pivot;                                      \
    const int64_t x_stride = x_block->row_stride, y_stride = y_block->row_stride,             \
                  origin = strip->start;                                                      \
    const int rows = strip->rows, count = strip->lanes;                                       \
    const int64_t ahead = x_stride * (int64_t)sizeof(Element) *                               \
                          (PREFETCH_BYTES / (count * (int)sizeof(Element)) + 2);              \
    switch (lanes->pass) {                                                                    \
    case PASS_SUM: FOLD(Sum, FIRST, 0, ADD, x, v) break;                                      \
    case PASS_DOT: FOLD(Widest, FIRST, 0, ADD, (Widest)x *y, v) break;                        \
    case PASS_NONZERO: FOLD(Count, INTEGER, 0, ADD, x != 0, v) break;                         \
    case PASS_UNEQUAL: FOLD(Count, INTEGER, 0, ADD, x != y, v) break;                         \
    case PASS_LARGEST: FOLD(Element, FIRST, lowest, LARGER, x, v) break;                      \
    case PASS_SMALLEST: FOLD(Element, FIRST, highest, SMALLER, x, v) break;                   \
    case PASS_POSITION:                                                                       \
      FOLD_ABREAST(int32_t, INTEGER, INT32_MAX, SMALLER, IS_SOUGHT(x) ? row : INT32_MAX,      \
                   v == INT32_MAX ? INT64_MAX : origin + v)                                   \
      break;                                                                                  \
      CASES                                                                                   \
    }                                                                                         \
  }
DEFINE_ADD(float32, float, int32_t, double, REAL, -INFINITY, INFINITY, REAL_CASES)
DEFINE_ADD(float64, double, int64_t, double, REAL, -INFINITY, INFINITY, REAL_CASES)
DEFINE_ADD(int64, int64_t, int64_t, int64_t, INTEGER, INT64_MIN, INT64_MAX, INTEGER_CASES)
DEFINE_ADD(int32, int32_t, int32_t, int64_t, INTEGER, INT32_MIN, INT32_MAX, INTEGER_CASES)
DEFINE_ADD(uint8, uint8_t, uint8_t, uint16_t, INTEGER, 0, UINT8_MAX, INTEGER_CASES)

void lanes_add(Lanes *lanes, const Block *x, const Block *y, const Strip *strip) {
  static __typeof__(add_uint8) *const by_dtype[] = {[DTYPE_FLOAT32] = add_float32,
                                                    [DTYPE_FLOAT64] = add_float64,
                                                    [DTYPE_INT64] = add_int64,
                                                    [DTYPE_INT32] = add_int32,
                                                    [DTYPE_UINT8] = add_uint8};
  by_dtype[x->dtype](lanes, x, y ? y : x, strip);
}

static Dtype lane_dtype(Dtype dtype) { return dtype_size(dtype) == 2 ? DTYPE_FLOAT32 : dtype; }

static bool is_direct(const Block *block, bool alone) {
  return (alone ? block->row_stride : block->column_stride) == 1 &&
         block->dtype == lane_dtype(block->dtype);
}

Block lanes_input(Block block, const Strip *strip, Buffer *buffer) {
  if (is_direct(&block, strip->alone)) return block;
  strip_load(strip, block, lane_dtype(block.dtype), buffer);
  return packed(lane_dtype(block.dtype), buffer, strip->lanes);
}

int lanes_capacity(const Bundle *bundle, int operand, Dtype dtype) {
  Block block = bundle_block(bundle, operand, dtype, 0);
  return is_direct(&block, bundle->bundling->alone)
             ? MOST_LANES * MOST_ROWS
             : (int)(BUFFER_BYTES / dtype_size(lane_dtype(dtype)));
}
