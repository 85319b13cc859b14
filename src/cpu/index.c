// Gathering and scattering. A walk meets the positions of each line in order, which settles what
// duplicated indices do.
#include "core/plans/index.h"

#include "core/base/element.h"
#include "cpu/operations.h"
#include "cpu/rows.h"

static inline int64_t index_at(const IndexPlan *plan, int64_t offset) {
  const void *indices = plan->walk.data[AT_INDEX];
  return plan->index_dtype == DTYPE_INT64 ? ((const int64_t *)indices)[offset]
                                          : ((const int32_t *)indices)[offset];
}

static bool indices_in_range(const IndexPlan *plan, Fault *fault) {
  Walk distinct = plan->walk;
  int last = distinct.rank - 1;
  for (int d = 0; d <= last; d++)
    if (distinct.stride[AT_INDEX][d] == 0) distinct.size[d] = 1;
  Row row = {0};
  do {
    for (int64_t i = 0; i < distinct.size[last]; i++) {
      int64_t index = index_at(plan, row.offset[AT_INDEX] + i * distinct.stride[AT_INDEX][last]);
      if (index >= 1 && index <= plan->size) continue;
      if (!fault->raised) *fault = (Fault){index, plan->size, FAULT_INDEX};
      return false;
    }
  } while (next_row(&row, &distinct));
  return true;
}

// Where the `nth` element of a row is in each operand, its index taken into account.
static inline void locate(const IndexPlan *plan, const Row *row, int64_t nth, int64_t *at) {
  for (int i = 0; i < MAX_OPERANDS; i++)
    at[i] = row->offset[i] + nth * plan->walk.stride[i][plan->walk.rank - 1];
  int64_t steps = index_at(plan, at[AT_INDEX]) - 1 - at[AT_POSITION];
  if (plan->op == INDEX_GATHER)
    at[AT_SOURCE] += steps * plan->step[AT_SOURCE];
  else
    at[AT_TARGET] += steps * plan->step[AT_TARGET];
}

static inline void move_row(const IndexPlan *plan, const Row *row, size_t size) {
  const Walk *walk = &plan->walk;
  int last = walk->rank - 1;
  char *target = walk->data[AT_TARGET];
  const char *source = plan->op == INDEX_FILL ? (const void *)&plan->value : walk->data[AT_SOURCE];
  int64_t at[MAX_OPERANDS];
  if (walk->stride[AT_INDEX][last] == 0 && walk->stride[AT_POSITION][last] == 0) {
    locate(plan, row, 0, at);
    convert_elements(plan->dtype, target + at[AT_TARGET] * size, walk->stride[AT_TARGET][last],
                     plan->dtype, source + at[AT_SOURCE] * size, walk->stride[AT_SOURCE][last],
                     walk->size[last]);
    return;
  }
  for (int64_t i = 0; i < walk->size[last]; i++) {
    locate(plan, row, i, at);
    memcpy(target + at[AT_TARGET] * size, source + at[AT_SOURCE] * size, size);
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

// Of sorted indices, the first of each run adds up the whole run.
#define DEFINE_ROWS(name, CONSTANT, Stored, Value)                       \
  static void move_##name(const IndexPlan *plan, const Row *row) {       \
    move_row(plan, row, sizeof(Stored));                                 \
  }                                                                      \
  static void add_##name(const IndexPlan *plan, const Row *row) {        \
    Stored *target = plan->walk.data[AT_TARGET];                         \
    const Stored *source = plan->walk.data[AT_SOURCE];                   \
    for (int64_t i = 0; i < plan->walk.size[plan->walk.rank - 1]; i++) { \
      int64_t at[MAX_OPERANDS];                                          \
      locate(plan, row, i, at);                                          \
      Value sum = load_##name(target[at[AT_TARGET]]);                    \
      if (!plan->origin)                                                 \
        sum += load_##name(source[at[AT_SOURCE]]);                       \
      else if (!repeats(plan, at, -1))                                   \
        for (int64_t steps = 0; repeats(plan, at, steps); steps++)       \
          sum += load_##name(source[source_of_sorted(plan, at, steps)]); \
      target[at[AT_TARGET]] = store_##name(sum);                         \
    }                                                                    \
  }
DTYPES(DEFINE_ROWS)

#define ROWS(name, CONSTANT, Stored, Value) {move_##name, add_##name},
static const struct {
  void (*move)(const IndexPlan *, const Row *), (*add)(const IndexPlan *, const Row *);
} rows[] = {DTYPES(ROWS)};

static Status run_index(const Launch *launch, const void *untyped) {
  const IndexPlan *plan = untyped;
  if (!indices_in_range(plan, launch->fault)) return STATUS_OK;
  Row row = {0};
  do {
    (plan->op == INDEX_ADD ? rows[plan->dtype].add : rows[plan->dtype].move)(plan, &row);
  } while (next_row(&row, &plan->walk));
  return STATUS_OK;
}

const Operation cpu_index = {run_index, .may_fault = any_plan};
