#include "cpu/extremes.h"

#include <math.h>
#include <string.h>

#include "cpu/convert.h"
#include "cpu/parallel.h"
#include "cpu/rows.h"
#include "cpu/vectors.h"

enum { PIECE_BYTES = 2048, MOST_PARTS = 64, SHORTEST_SHARED = 1 << 16 };

// Elements are compared by their ranks: integers, of which the best element has the highest.
typedef struct {
  int64_t rank, position;
} Best;

// `flip` has every bit set to find the smallest. NaN wins either way, and the two zeros are equal.
#define DEFINE_RANK(name, Real, Rank, highest, infinity)                               \
  INLINED Rank rank_##name(Real x, Rank flip) {                                        \
    Rank bits;                                                                         \
    memcpy(&bits, &x, sizeof bits);                                                    \
    const Rank magnitude = bits & (highest), is_nan = -(Rank)(magnitude > (infinity)), \
               sign = (bits ^ flip) >> (8 * sizeof bits - 1);                          \
    return (((magnitude ^ sign) - sign) | is_nan) & ((highest) | ~is_nan);             \
  }
DEFINE_RANK(float32, float, int32_t, INT32_MAX, 0x7f800000)
DEFINE_RANK(float64, double, int64_t, INT64_MAX, 0x7ff0000000000000)
#define rank_integer(x, flip) ((x) ^ (flip))

// Only the piece that has the highest rank is read again, for the position.
#define DEFINE_SEARCH(name, Stored, Rank, rank_of)                                            \
  VECTORIZED(search_##name, (const void *elements, int64_t count, bool smallest, Best *best), \
             (elements, count, smallest, best)) {                                             \
    enum { PIECE = PIECE_BYTES / sizeof(Stored) };                                            \
    const Stored *x = elements;                                                               \
    const Rank flip = (Rank)-smallest;                                                        \
    Rank top = rank_of(x[0], flip);                                                           \
    int64_t origin = 0;                                                                       \
    for (int64_t start = 0; start < count; start += PIECE) {                                  \
      const Rank before = top;                                                                \
      for (int64_t i = start, end = least(start + PIECE, count); i < end; i++) {              \
        const Rank rank = rank_of(x[i], flip);                                                \
        top = rank > top ? rank : top;                                                        \
      }                                                                                       \
      origin = top > before ? start : origin;                                                 \
    }                                                                                         \
    int first = PIECE;                                                                        \
    for (int i = 0, length = (int)least(PIECE, count - origin); i < length; i++) {            \
      const int place = (Rank)rank_of(x[origin + i], flip) == top ? i : PIECE;                \
      first = place < first ? place : first;                                                  \
    }                                                                                         \
    *best = (Best){top, origin + first};                                                      \
  }
DEFINE_SEARCH(float32, float, int32_t, rank_float32)
DEFINE_SEARCH(float64, double, int64_t, rank_float64)
DEFINE_SEARCH(int64, int64_t, int64_t, rank_integer)
DEFINE_SEARCH(int32, int32_t, int32_t, rank_integer)
DEFINE_SEARCH(uint8, uint8_t, uint8_t, rank_integer)

INLINED Best search_line(const ReducePlan *plan, const char *line, int64_t start, int64_t end) {
  static __typeof__(search_uint8) *const by_dtype[] = {[DTYPE_FLOAT32] = search_float32,
                                                       [DTYPE_FLOAT64] = search_float64,
                                                       [DTYPE_INT64] = search_int64,
                                                       [DTYPE_INT32] = search_int32,
                                                       [DTYPE_UINT8] = search_uint8};
  const int64_t step = plan->lines.step[LINE_INPUT], size = (int64_t)dtype_size(plan->dtype);
  const Dtype working = size == 2 ? DTYPE_FLOAT32 : plan->dtype;
  const bool is_direct = step == 1 && working == plan->dtype;
  const int64_t most = is_direct ? end - start : BUFFER_BYTES / (int64_t)dtype_size(working);
  Best best = {INT64_MIN, start}, next;
  Buffer buffer;
  for (; start < end; start += most) {
    const int64_t count = least(most, end - start);
    const void *elements = line + start * step * size;
    if (!is_direct) convert_elements(working, &buffer, 1, plan->dtype, elements, step, count);
    by_dtype[working](is_direct ? elements : &buffer, count, plan->recipe.smallest, &next);
    if (next.rank > best.rank) best = (Best){next.rank, start + next.position};
  }
  return best;
}

typedef struct {
  const ReducePlan *plan;
  const char *line;
  int64_t length; // of a part
  Best *bests;
} Parts;

static void search_parts(const void *context, int64_t first, int64_t end) {
  const Parts *parts = context;
  for (int64_t part = first; part < end; part++)
    parts->bests[part] = search_line(parts->plan, parts->line, part * parts->length,
                                     least((part + 1) * parts->length, parts->plan->lines.length));
}

static double cost_of_line(const ReducePlan *plan) {
  return (double)plan->lines.length * (double)dtype_size(plan->dtype);
}

static Best search_in_parts(const ReducePlan *plan, const char *line) {
  const int64_t length = plan->lines.length, each = (length - 1) / MOST_PARTS + 1,
                count = (length - 1) / each + 1;
  Best bests[MOST_PARTS];
  parallel_for(count, cost_of_line(plan), search_parts, &(Parts){plan, line, each, bests});
  for (int64_t part = 1; part < count; part++)
    if (bests[part].rank > bests[0].rank) bests[0] = bests[part];
  return bests[0];
}

// The threads share each of a few long lines, and otherwise take whole ones.
static bool shares_each_line(const ReducePlan *plan) {
  return plan->lines.length >= SHORTEST_SHARED &&
         plan->lines.starts.count < useful_threads(cost_of_line(plan));
}

static inline void store_value(const ReducePlan *plan, int64_t offset, const void *element) {
  const size_t size = dtype_size(plan->result_dtype);
  void *to = (char *)plan->lines.starts.data[LINE_RESULT] + offset * size;
  if (plan->result_dtype == plan->dtype)
    memcpy(to, element, size);
  else
    convert_elements(plan->result_dtype, to, 1, plan->dtype, element, 1, 1);
}

static void search_lines(const void *context, int64_t first, int64_t end) {
  const ReducePlan *plan = context;
  const Walk *starts = &plan->lines.starts;
  const int last = starts->rank - 1;
  const int64_t size = (int64_t)dtype_size(plan->dtype), across = starts->size[last];
  const bool in_parts = shares_each_line(plan);
  Row row = row_at(starts, first / across);
  for (int64_t column = first % across; first < end; first++) {
#define OFFSET(operand) (row.offset[operand] + column * starts->stride[operand][last])
    const char *line = (char *)starts->data[LINE_INPUT] + OFFSET(LINE_INPUT) * size;
    const int64_t position =
        (in_parts ? search_in_parts(plan, line) : search_line(plan, line, 0, plan->lines.length))
            .position;
    store_value(plan, OFFSET(LINE_RESULT), line + position * plan->lines.step[LINE_INPUT] * size);
    if (starts->data[LINE_EXTRA])
      ((int64_t *)starts->data[LINE_EXTRA])[OFFSET(LINE_EXTRA)] = position + 1;
    if (++column == across) column = 0, next_row(&row, starts);
  }
}

void find_extremes_along(const ReducePlan *plan) {
  const int64_t count = plan->lines.starts.count;
  parallel_for(count, shares_each_line(plan) ? 0 : (double)count * cost_of_line(plan), search_lines,
               plan);
}
