// Elementwise operations. Each formula is compiled for packed elements only; other strides, numbers
// and 16-bit floats pass through buffers, a tile at a time.
#include "core/plans/map.h"

#include "core/plans/copy.h"
#include "cpu/divisors.h"
#include "cpu/formulas.h"
#include "cpu/operations.h"
#include "cpu/parallel.h"
#include "cpu/tiles.h"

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

static void *fetch(Slot *slot, Dtype working, Block block, const Tile *tile) {
  if (block.dtype == working && is_packed(&block, tile->rows, tile->columns)) return block.data;
  bool is_part = tile->rows == 1 ? tile->columns <= slot->columns
                                 : tile->columns == slot->columns && tile->rows <= slot->rows;
  if (block.data != slot->source || !is_part) {
    convert_block(packed(working, &slot->buffer, tile->columns), block, tile->rows, tile->columns);
    slot->source = block.data, slot->rows = tile->rows, slot->columns = tile->columns;
  }
  return &slot->buffer;
}

static void repeat_number(void *to, Dtype dtype, Scalar number, int64_t count) {
  _Alignas(double) char element[sizeof(double)];
  scalar_store(dtype, element, number);
  convert_elements(dtype, to, 1, dtype, element, 0, count);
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
  for (Tile tile = tile_at(&args->tiling, first); tile.index < end; tile_advance(&tile)) {
    for (int i = 1; i < MAX_OPERANDS; i++)
      if (plan->walk.data[i])
        data[i] = fetch(&slots[i], args->working,
                        tile_block(&tile, i, map_input_dtype(plan, i - 1)), &tile);
    Block result = tile_block(&tile, 0, plan->result_dtype);
    bool is_direct = result.dtype == computed && is_packed(&result, tile.rows, tile.columns);
    data[0] = is_direct ? result.data : &slots[0].buffer;
    apply_formula(plan, args->working, data, tile.rows * tile.columns);
    if (!is_direct)
      convert_block(result, packed(computed, data[0], tile.columns), tile.rows, tile.columns);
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
  enum { REPEATED_BYTES = 2 << 10 };
  const Args *args = context;
  const MapPlan *plan = args->plan;
  const int64_t size = (int64_t)dtype_size(plan->dtype), start = first * PLAIN_PIECE,
                count = least(end * PLAIN_PIECE, plan->walk.count) - start;
  _Alignas(64) char numbers[MAP_INPUTS][REPEATED_BYTES];
  int64_t length = count, step[MAX_OPERANDS];
  void *data[MAX_OPERANDS];
  for (int i = 0; i < MAX_OPERANDS; i++) {
    step[i] = !plan->walk.data[i] ? 0 : i == 0 ? (int64_t)dtype_size(plan->result_dtype) : size;
    data[i] = step[i] ? (char *)plan->walk.data[i] + start * step[i] : numbers[i - 1];
    if (step[i] || i > args->formula.inputs) continue;
    length = least(count, REPEATED_BYTES >> __builtin_ctzll(size));
    repeat_number(data[i], plan->dtype, plan->constant[i - 1], length);
  }
  for (int64_t done = 0; done < count; done += length) {
    apply_formula(plan, plan->dtype, data, least(length, count - done));
    for (int i = 0; i < MAX_OPERANDS; i++)
      data[i] = (char *)data[i] + least(length, count - done) * step[i];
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
