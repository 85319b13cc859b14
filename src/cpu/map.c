// Elementwise operations. Each formula is compiled for packed elements only; other strides, numbers
// and 16-bit floats pass through buffers, a tile at a time.
#include "core/plans/map.h"

#include "core/plans/copy.h"
#include "cpu/divisors.h"
#include "cpu/formulas.h"
#include "cpu/operations.h"
#include "cpu/parallel.h"
#include "cpu/tiles.h"
#include "cpu/vectors.h"

enum { PLAIN_PIECE = 4096, LONG_ROW_BYTES = 256, SHARE_BYTES = 2048 };

typedef struct {
  const MapPlan *plan;
  Formula formula;
  Dtype working;
  Tiling tiling;
} Args;

// A buffer, and what it holds. Broadcast operands give tile after tile the same elements.
typedef struct {
  Buffer buffer;
  const void *source;
  int64_t rows, columns;
} Slot;

// Whether a formula can work on the block where it lies: all at once, or else row by row.
static inline bool is_usable(const Block *block, Dtype dtype, int64_t rows, int64_t columns) {
  bool has_long_rows =
      block->column_stride == 1 && columns * (int64_t)dtype_size(dtype) >= LONG_ROW_BYTES;
  return block->dtype == dtype && (has_long_rows || is_packed(block, rows, columns));
}

static inline Block fetch(Slot *slot, Dtype working, Block block, int64_t rows, int64_t columns) {
  if (is_usable(&block, working, rows, columns)) return block;
  bool is_part =
      rows == 1 ? columns <= slot->columns : columns == slot->columns && rows <= slot->rows;
  if (block.data != slot->source || !is_part) {
    convert_block(packed(working, &slot->buffer, columns), block, rows, columns);
    slot->source = block.data, slot->rows = rows, slot->columns = columns;
  }
  return packed(working, &slot->buffer, columns);
}

// Of an input that is a number, or has only one element.
static void repeat_input(void *to, const Args *args, int input, int64_t count) {
  const MapPlan *plan = args->plan;
  const void *single = plan->walk.data[input + 1];
  _Alignas(double) char element[sizeof(double)];
  if (single)
    convert_elements(args->working, element, 1, map_input_dtype(plan, input), single, 1, 1);
  else
    scalar_store(args->working, element, plan->constant[input]);
  convert_elements(args->working, to, 1, args->working, element, 0, count);
}

// The processor follows only a few prefetches at once, so they are dealt out among the tile's rows,
// or among pieces of it if all is packed.
static inline void apply_while_prefetching(const Args *args, const Block *operands, int64_t rows,
                                           int64_t columns, Prefetches *prefetches) {
  bool by_rows = false;
  for (int i = 0; i < MAX_OPERANDS; i++) by_rows |= !is_packed(&operands[i], rows, columns);
  const int64_t length = by_rows ? columns : SHARE_BYTES / (int64_t)dtype_size(args->working);
  void *data[MAX_OPERANDS];
  int64_t step[MAX_OPERANDS];
  for (int i = 0; i < MAX_OPERANDS; i++) {
    data[i] = operands[i].data;
    step[i] = (by_rows ? operands[i].row_stride : length) * (int64_t)dtype_size(operands[i].dtype);
  }
  int64_t left = rows * columns;
  for (int shares = (int)((left - 1) / length + 1); shares > 0; shares--, left -= length) {
    prefetch_share(prefetches, shares);
    apply_formula(args->plan, args->working, data, least(length, left));
    for (int i = 0; i < MAX_OPERANDS; i++) data[i] = (char *)data[i] + step[i];
  }
}

static void map_tiles(const void *context, int64_t first, int64_t end) {
  const Args *args = context;
  const MapPlan *plan = args->plan;
  const Dtype computed = args->formula.compares ? DTYPE_UINT8 : args->working;
  Dtype dtypes[MAX_OPERANDS] = {plan->result_dtype};
  Slot slots[MAX_OPERANDS];
  for (int i = 1; i < MAX_OPERANDS; i++) {
    dtypes[i] = map_input_dtype(plan, i - 1);
    slots[i].source = NULL, slots[i].rows = slots[i].columns = 0;
    if (plan->walk.data[i] || i > args->formula.inputs) continue;
    repeat_input(&slots[i].buffer, args, i - 1, args->tiling.rows * args->tiling.columns);
  }
  Tile next = tile_at(&args->tiling, first);
  for (Tile tile = next; tile.index < end; tile_advance(&tile)) {
    Prefetches prefetches;
    tile_advance(&next);
    prefetch_tile(&prefetches, &next, dtypes);
    const int64_t rows = tile.rows, columns = tile.columns;
    Block operands[MAX_OPERANDS];
    for (int i = 1; i < MAX_OPERANDS; i++) {
      operands[i] = plan->walk.data[i] ? fetch(&slots[i], args->working,
                                               tile_block(&tile, i, dtypes[i]), rows, columns)
                                       : packed(args->working, &slots[i].buffer, columns);
    }
    Block result = tile_block(&tile, 0, plan->result_dtype);
    const bool is_direct = is_usable(&result, computed, rows, columns);
    operands[0] = is_direct ? result : packed(computed, &slots[0].buffer, columns);
    apply_while_prefetching(args, operands, rows, columns, &prefetches);
    if (!is_direct)
      convert_block(result, packed(computed, &slots[0].buffer, columns), rows, columns);
  }
}

// Bytes stay bytes, unless they meet a number that is not one.
static Dtype working_dtype(const MapPlan *plan) {
  bool stays = plan->dtype == DTYPE_UINT8;
  for (int i = 0; i < MAP_INPUTS; i++)
    stays &= plan->walk.data[i + 1] || (uint64_t)plan->constant[i].integer <= UINT8_MAX;
  return stays ? DTYPE_UINT8 : compute_dtype(plan->dtype);
}

// Whether the formula can run on the tensors as they are.
static bool is_plain(const Args *args) {
  const MapPlan *plan = args->plan;
  const Walk *walk = &plan->walk;
  bool plain = walk->rank == 1 && walk->stride[0][0] == 1 && args->working == plan->dtype;
  for (int i = 1; i <= args->formula.inputs; i++)
    plain &= !walk->data[i] || walk->stride[i][0] == 0 ||
             (walk->stride[i][0] == 1 && map_input_dtype(plan, i - 1) == plan->dtype);
  return plain;
}

static void map_plain(const void *context, int64_t first, int64_t end) {
  const Args *args = context;
  const MapPlan *plan = args->plan;
  const int64_t size = (int64_t)dtype_size(plan->dtype), start = first * PLAIN_PIECE,
                count = least(end * PLAIN_PIECE, plan->walk.count) - start,
                stretch = PREFETCH_BYTES >> __builtin_ctzll(size);
  _Alignas(64) char numbers[MAP_INPUTS][PREFETCH_BYTES];
  // A new result is seldom in the cache. A maths routine fetches its own.
  bool prefetches = args->formula.cost == 1 || plan->op == MAP_pow, repeats = false;
  int64_t step[MAX_OPERANDS] = {(int64_t)dtype_size(plan->result_dtype)};
  void *data[MAX_OPERANDS] = {(char *)plan->walk.data[0] + start * step[0]};
  for (int i = 1; i < MAX_OPERANDS; i++) {
    step[i] = plan->walk.data[i] ? plan->walk.stride[i][0] * size : 0;
    data[i] = step[i] ? (char *)plan->walk.data[i] + start * size : numbers[i - 1];
    prefetches &= data[i] != data[0];
    if (step[i] || i > args->formula.inputs) continue;
    repeats = true;
    repeat_input(data[i], args, i - 1, least(count, stretch));
  }
  for (int64_t left = count, length; left > 0; left -= length) {
    length = prefetches || repeats ? least(left, stretch) : left;
    if (prefetches)
      prefetch_all(data[0], length * step[0], least(left - length, stretch) * step[0]);
    apply_formula(plan, plan->dtype, data, length);
    for (int i = 0; i < MAX_OPERANDS; i++) data[i] = (char *)data[i] + length * step[i];
  }
}

static Status fill(const Launch *launch, const MapPlan *plan) {
  _Alignas(double) char element[sizeof(double)];
  scalar_store(plan->dtype, element, plan->constant[0]);
  CopyPlan copy = {plan->dtype, plan->dtype, plan->walk};
  copy.walk.data[1] = element;
  return cpu_copy.run(launch, &copy);
}

static Status map(const Launch *launch, const void *untyped) {
  const MapPlan *plan = untyped;
  if (launch->fault && !operands_are_sound(plan, launch->fault)) return STATUS_OK;
  if (plan->op == MAP_fill && !plan->walk.data[1]) return fill(launch, plan);
  Args args;
  args.plan = plan;
  args.formula = formula_of(plan->op);
  args.working = working_dtype(plan);
  size_t size = dtype_size(args.working);
  double cost = (double)plan->walk.count * (double)size * args.formula.cost;
  if (is_plain(&args)) {
    parallel_for((plan->walk.count - 1) / PLAIN_PIECE + 1, cost, map_plain, &args);
    return STATUS_OK;
  }
  tiling_build(&args.tiling, &plan->walk, (int64_t)(BUFFER_BYTES / size));
  parallel_for(args.tiling.count, cost, map_tiles, &args);
  return STATUS_OK;
}

const Operation cpu_map = {map, .may_fault = map_may_fault};
