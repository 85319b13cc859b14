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
enum { PLAIN_PIECE = 4096 }; // elements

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

static void *fetch(Slot *slot, Dtype working, Block block, int64_t rows, int64_t columns) {
  if (block.dtype == working && is_packed(&block, rows, columns)) return block.data;
  bool is_part =
      rows == 1 ? columns <= slot->columns : columns == slot->columns && rows <= slot->rows;
  if (block.data != slot->source || !is_part) {
    convert_block(packed(working, &slot->buffer, columns), block, rows, columns);
    slot->source = block.data, slot->rows = rows, slot->columns = columns;
  }
  return &slot->buffer;
}

// Whether fewer bytes are transposed if tiles are worked out by columns, and not the result's rows.
static bool goes_by_columns(const Args *args) {
  const Walk *walk = &args->tiling.walk;
  int64_t saved = -(int64_t)dtype_size(args->plan->result_dtype);
  for (int i = 1; i < MAX_OPERANDS; i++) {
    int64_t down = walk->stride[i][walk->rank - 2], across = walk->stride[i][walk->rank - 1],
            size = (int64_t)dtype_size(map_input_dtype(args->plan, i - 1));
    if (down > 0 && across > 0) saved += down < across ? size : -size;
  }
  return saved > 0;
}

static void repeat_number(void *to, Dtype dtype, Scalar number, int64_t count) {
  _Alignas(double) char element[sizeof(double)];
  scalar_store(dtype, element, number);
  convert_elements(dtype, to, 1, dtype, element, 0, count);
}

// The processor follows only a few prefetches at once, so a long formula asks a few at a time.
static void apply_while_prefetching(const Args *args, void *const *operands, int64_t count,
                                    const Prefetches *prefetches) {
  const int64_t piece = 256, size = (int64_t)dtype_size(args->working);
  const int shares = (int)((count - 1) / piece + 1);
  for (int share = 0; share < shares; share++) {
    void *data[MAX_OPERANDS];
    for (int i = 0; i < MAX_OPERANDS; i++) data[i] = (char *)operands[i] + share * piece * size;
    prefetch_share(prefetches, share, shares);
    apply_formula(args->plan, args->working, data, least(piece, count - share * piece));
  }
}

static void map_tiles(const void *context, int64_t first, int64_t end) {
  const Args *args = context;
  const MapPlan *plan = args->plan;
  Dtype computed = args->formula.compares ? DTYPE_UINT8 : args->working;
  Slot slots[MAX_OPERANDS];
  void *data[MAX_OPERANDS];
  for (int i = 1; i < MAX_OPERANDS; i++) {
    data[i] = &slots[i].buffer;
    slots[i].source = NULL, slots[i].rows = slots[i].columns = 0;
    if (plan->walk.data[i] || i > args->formula.inputs) continue;
    repeat_number(data[i], args->working, plan->constant[i - 1],
                  args->tiling.rows * args->tiling.columns);
  }
  bool turns = goes_by_columns(args),
       overlaps = args->tiling.is_transposed && args->formula.cost > 1 && !args->formula.compares;
  Dtype dtypes[MAX_OPERANDS] = {plan->result_dtype};
  for (int i = 1; i < MAX_OPERANDS; i++) dtypes[i] = map_input_dtype(plan, i - 1);
  for (Tile tile = tile_at(&args->tiling, first); tile.index < end; tile_advance(&tile)) {
    Prefetches prefetches = tile_prefetches(&tile, dtypes);
    if (!overlaps) prefetch_share(&prefetches, 0, 1);
    int64_t rows = turns ? tile.columns : tile.rows, columns = turns ? tile.rows : tile.columns;
    for (int i = 1; i < MAX_OPERANDS; i++) {
      if (!plan->walk.data[i]) continue;
      Block input = tile_block(&tile, i, dtypes[i]);
      if (turns) turn(&input);
      data[i] = fetch(&slots[i], args->working, input, rows, columns);
    }
    Block result = tile_block(&tile, 0, plan->result_dtype);
    if (turns) turn(&result);
    bool is_direct = result.dtype == computed && is_packed(&result, rows, columns);
    data[0] = is_direct ? result.data : &slots[0].buffer;
    if (overlaps)
      apply_while_prefetching(args, data, rows * columns, &prefetches);
    else
      apply_formula(plan, args->working, data, rows * columns);
    if (!is_direct) convert_block(result, packed(computed, data[0], columns), rows, columns);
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
    plain &=
        !walk->data[i] || (walk->stride[i][0] == 1 && map_input_dtype(plan, i - 1) == plan->dtype);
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
    step[i] = plan->walk.data[i] ? size : 0;
    data[i] = step[i] ? (char *)plan->walk.data[i] + start * size : numbers[i - 1];
    prefetches &= data[i] != data[0];
    if (step[i] || i > args->formula.inputs) continue;
    repeats = true;
    repeat_number(data[i], plan->dtype, plan->constant[i - 1], least(count, stretch));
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
