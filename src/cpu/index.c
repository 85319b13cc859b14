// Gathering and scattering. A walk meets the positions of each line in order, which settles what
// duplicated indices do.
#include "core/plans/index.h"

#include "core/base/element.h"
#include "cpu/convert.h"
#include "cpu/operations.h"
#include "cpu/parallel.h"
#include "cpu/rows.h"
#include "cpu/vectors.h"

enum { SHORT_ROW = 24, SLICE_OF_ROW = 128, ENOUGH_SLICES = 64, STRIP_WIDTH = 128 };

static inline int64_t index_at(const IndexPlan *plan, int64_t offset) {
  const void *indices = plan->walk.data[AT_INDEX];
  return plan->index_dtype == DTYPE_INT64 ? ((const int64_t *)indices)[offset]
                                          : ((const int32_t *)indices)[offset];
}

#define FIND_OUTSIDE(Index)           \
  for (int64_t i = 0; i < count; i++) \
  outside |= (uint64_t)((const Index *)indices)[i * stride] - 1 >= size
VECTORIZED(find_outside,
           (const IndexPlan *plan, int64_t offset, int64_t stride, int64_t count, bool *found),
           (plan, offset, stride, count, found)) {
  const void *indices = (char *)plan->walk.data[AT_INDEX] + offset * dtype_size(plan->index_dtype);
  uint64_t outside = 0, size = plan->size;
  if (plan->index_dtype == DTYPE_INT32)
    FIND_OUTSIDE(int32_t);
  else if (stride == 1)
    FIND_OUTSIDE(int64_t);
  else
    FIND_OUTSIDE(int64_t);
  *found = outside;
}

static bool indices_in_range(const IndexPlan *plan, Fault *fault) {
  const Walk distinct = walk_of_operand(&plan->walk, AT_INDEX);
  int last = distinct.rank - 1;
  Row row = {0};
  do {
    bool found = false;
    find_outside(plan, row.offset[AT_INDEX], distinct.stride[AT_INDEX][last], distinct.size[last],
                 &found);
    for (int64_t i = 0; found; i++) {
      int64_t index = index_at(plan, row.offset[AT_INDEX] + i * distinct.stride[AT_INDEX][last]);
      if (index >= 1 && index <= plan->size) continue;
      if (!fault->raised) *fault = (Fault){index, plan->size, FAULT_INDEX};
      return false;
    }
  } while (next_row(&row, &distinct));
  return true;
}

// Element i of a row is at to + i * to_stride + index * to_step in the target, and likewise in the
// source. The step is 0 on the side that is not indexed.
typedef struct {
  int64_t count, to, to_stride, to_step, from, from_stride, from_step, index, index_stride;
} Run;

static inline Run run_of(const IndexPlan *plan, const Row *row, int last, int64_t count) {
  const int64_t(*stride)[MAX_RANK] = plan->walk.stride;
  int64_t to_step = plan->op == INDEX_GATHER ? 0 : plan->step[AT_TARGET],
          from_step = plan->op == INDEX_GATHER ? plan->step[AT_SOURCE] : 0,
          position = row->offset[AT_POSITION] + 1, advance = stride[AT_POSITION][last];
  return (Run){count,
               row->offset[AT_TARGET] - position * to_step,
               stride[AT_TARGET][last] - advance * to_step,
               to_step,
               row->offset[AT_SOURCE] - position * from_step,
               stride[AT_SOURCE][last] - advance * from_step,
               from_step,
               row->offset[AT_INDEX],
               stride[AT_INDEX][last]};
}

#define EACH_OF_RUN(Index, statement)                                                 \
  for (int64_t i = 0; i < run.count; i++) {                                           \
    const int64_t index = ((const Index *)indices)[run.index + i * run.index_stride], \
                  to = run.to + i * run.to_stride + index * run.to_step,              \
                  from = run.from + i * run.from_stride + index * run.from_step;      \
    statement;                                                                        \
  }
#define EACH_ELEMENT(statement)                    \
  const void *indices = plan->walk.data[AT_INDEX]; \
  if (plan->index_dtype == DTYPE_INT64) {          \
    EACH_OF_RUN(int64_t, statement)                \
  } else {                                         \
    EACH_OF_RUN(int32_t, statement)                \
  }

// Moves the rows of the walk's last two dimensions.
INLINED void move_rows(const IndexPlan *plan, const Row *row, int64_t rows, int64_t count,
                       size_t size) {
  const int last = plan->walk.rank - 1;
  const Run down = run_of(plan, row, last > 0 ? last - 1 : last, rows);
  char *target = plan->walk.data[AT_TARGET];
  const char *source =
      plan->op == INDEX_FILL ? (const void *)&plan->value : plan->walk.data[AT_SOURCE];
  Run run = run_of(plan, row, last, count);
  if (run.index_stride == 0 && run.to_stride == 1 && run.from_stride == 1) {
    const int64_t bytes = count * (int64_t)size;
    run = down; // whose elements are whole rows
    EACH_ELEMENT(memcpy(target + to * size, source + from * size, bytes))
    return;
  }
  for (; rows > 0; rows--, run.to += down.to_stride, run.from += down.from_stride,
                   run.index += down.index_stride) {
    if (run.index_stride != 0 || run.to_stride <= 0) {
      EACH_ELEMENT(memcpy(target + to * size, source + from * size, size))
      continue;
    }
    int64_t index = index_at(plan, run.index);
    char *to = target + (run.to + index * run.to_step) * size;
    const char *from = source + (run.from + index * run.from_step) * size;
    if (count > SHORT_ROW)
      convert_elements(plan->dtype, to, run.to_stride, plan->dtype, from, run.from_stride, count);
    else
      for (int64_t i = 0; i < count; i++)
        memcpy(to + i * run.to_stride * size, from + i * run.from_stride * size, size);
  }
}

// Whether the sorted index that lies `steps` from this element's is the same.
static inline bool repeats(const IndexPlan *plan, const int64_t *at, int64_t steps) {
  int64_t position = at[AT_POSITION] + steps;
  return position >= 0 && position < plan->length &&
         index_at(plan, at[AT_INDEX] + steps * plan->step[AT_INDEX]) ==
             index_at(plan, at[AT_INDEX]);
}

static inline int64_t source_of_sorted(const IndexPlan *plan, const int64_t *at, int64_t steps) {
  int64_t origin = plan->origin[at[AT_INDEX] + steps * plan->step[AT_INDEX]];
  return at[AT_SOURCE] + (origin - 1 - at[AT_POSITION]) * plan->step[AT_SOURCE];
}

// Where the `nth` element of a row is in each operand, its index taken into account.
static inline void locate(const IndexPlan *plan, const Row *row, int64_t nth, int64_t *at) {
  for (int i = 0; i < MAX_OPERANDS; i++)
    at[i] = row->offset[i] + nth * plan->walk.stride[i][plan->walk.rank - 1];
  at[AT_TARGET] += (index_at(plan, at[AT_INDEX]) - 1 - at[AT_POSITION]) * plan->step[AT_TARGET];
}

// Of sorted indices, the first of each run adds up the whole run.
#define DEFINE_ROWS(name, CONSTANT, Stored, Value)                                               \
  static void move_##name(const IndexPlan *plan, const Row *row, int64_t rows, int64_t count) {  \
    move_rows(plan, row, rows, count, sizeof(Stored));                                           \
  }                                                                                              \
  static void add_##name(const IndexPlan *plan, const Row *row, int64_t count) {                 \
    const Run run = run_of(plan, row, plan->walk.rank - 1, count);                               \
    Stored *target = plan->walk.data[AT_TARGET];                                                 \
    const Stored *source = plan->walk.data[AT_SOURCE];                                           \
    if (run.index_stride == 0 && run.to_stride == 1 && run.from_stride == 1) {                   \
      target += run.to + index_at(plan, run.index) * run.to_step, source += run.from;            \
      SIMD for (int64_t i = 0; i < count; i++) target[i] =                                       \
          store_##name(load_##name(target[i]) + load_##name(source[i]));                         \
      return;                                                                                    \
    }                                                                                            \
    EACH_ELEMENT(target[to] = store_##name(load_##name(target[to]) + load_##name(source[from]))) \
  }                                                                                              \
  static void add_sorted_##name(const IndexPlan *plan, const Row *row, int64_t count) {          \
    Stored *target = plan->walk.data[AT_TARGET];                                                 \
    const Stored *source = plan->walk.data[AT_SOURCE];                                           \
    for (int64_t i = 0; i < count; i++) {                                                        \
      int64_t at[MAX_OPERANDS];                                                                  \
      locate(plan, row, i, at);                                                                  \
      if (repeats(plan, at, -1)) continue;                                                       \
      Value sum = load_##name(target[at[AT_TARGET]]);                                            \
      for (int64_t steps = 0; repeats(plan, at, steps); steps++)                                 \
        sum += load_##name(source[source_of_sorted(plan, at, steps)]);                           \
      target[at[AT_TARGET]] = store_##name(sum);                                                 \
    }                                                                                            \
  }
DTYPES(DEFINE_ROWS)

typedef void RowWork(const IndexPlan *plan, const Row *row, int64_t count);
#define ROWS(name, CONSTANT, Stored, Value) {move_##name, add_##name, add_sorted_##name},
static const struct {
  void (*move)(const IndexPlan *plan, const Row *row, int64_t rows, int64_t count);
  RowWork *add, *add_sorted;
} by_dtype[] = {DTYPES(ROWS)};

// Threads take slices of one dimension of the walk.
typedef struct {
  const IndexPlan *plan;
  int dimension;
  int64_t slice, slices;
} Args;

static void run_part(const IndexPlan *plan, Walk part, Row row) {
  int64_t count = part.size[part.rank - 1];
  if (plan->op != INDEX_ADD) {
    int64_t height = part.rank > 1 ? part.size[--part.rank - 1] : 1;
    do by_dtype[plan->dtype].move(plan, &row, height, count);
    while (next_row(&row, &part));
    return;
  }
  RowWork *add = plan->origin ? by_dtype[plan->dtype].add_sorted : by_dtype[plan->dtype].add;
  do add(plan, &row, count);
  while (next_row(&row, &part));
}

// Whether the next row needs the same cache lines of some operand, and would find them gone after a
// long one. A row of positions that jumps about in one stretch of memory is better left whole.
static bool goes_in_strips(const IndexPlan *plan) {
  const Walk *walk = &plan->walk;
  const int last = walk->rank - 1, indexed = plan->op == INDEX_GATHER ? AT_SOURCE : AT_TARGET;
  bool goes = false;
  for (int i = 0; i < AT_POSITION && last > 0; i++)
    if (i == indexed || walk->stride[AT_POSITION][last] == 0)
      goes |= walk->stride[i][last - 1] > 0 && walk->stride[i][last - 1] < walk->stride[i][last];
  return goes;
}

static void run_slices(const void *context, int64_t first, int64_t end) {
  const Args *args = context;
  const IndexPlan *plan = args->plan;
  Walk part = plan->walk;
  const int d = args->dimension, last = part.rank - 1;
  part.size[d] = least(end * args->slice, part.size[d]) - first * args->slice;
  const int64_t length = part.size[last], width = goes_in_strips(plan) ? STRIP_WIDTH : length;
  for (int64_t start = 0; start < length; start += width) {
    Row row = {0};
    for (int i = 0; i < MAX_OPERANDS; i++)
      row.offset[i] = first * args->slice * part.stride[i][d] + start * part.stride[i][last];
    part.size[last] = least(width, length - start);
    run_part(plan, part, row);
  }
}

// Positions that may write to one element stay with one thread, in order.
static Args divide(const IndexPlan *plan) {
  const Walk *walk = &plan->walk;
  Args args = {plan, 0, walk->size[0], 1};
  for (int d = 0; d < walk->rank && args.slices < ENOUGH_SLICES; d++) {
    int64_t slice = d == walk->rank - 1 ? SLICE_OF_ROW : 1,
            slices = (walk->size[d] - 1) / slice + 1;
    bool is_free = plan->op == INDEX_GATHER ||
                   (walk->stride[AT_POSITION][d] == 0 && walk->stride[AT_TARGET][d] != 0);
    if (is_free && slices > args.slices) args = (Args){plan, d, slice, slices};
  }
  return args;
}

static Status run_index(const Launch *launch, const void *untyped) {
  const IndexPlan *plan = untyped;
  if (!indices_in_range(plan, launch->fault)) return STATUS_OK;
  Args args = divide(plan);
  parallel_for(args.slices, 8 * (double)plan->walk.count, run_slices, &args);
  return STATUS_OK;
}

const Operation cpu_index = {run_index, .may_fault = any_plan};
