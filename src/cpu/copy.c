// Strided copies and dtype conversions on the CPU.
#include "core/plans/copy.h"
#include "cpu/operations.h"
#include "cpu/parallel.h"
#include "cpu/tiles.h"

enum { LONGEST_PIECE = 1 << 16 };

typedef struct {
  const CopyPlan *plan;
  Tiling tiling;
} Args;

static void copy_tiles(const void *context, int64_t first, int64_t end) {
  const Args *args = context;
  for (Tile tile = tile_at(&args->tiling, first); tile.index < end; tile_advance(&tile))
    convert_block(tile_block(&tile, 0, args->plan->to), tile_block(&tile, 1, args->plan->from),
                  tile.rows, tile.columns);
}

static Status copy(const Launch *launch, const void *untyped) {
  (void)launch;
  const CopyPlan *plan = untyped;
  const Walk *walk = &plan->walk;
  if (walk->rank == 1 && walk->count <= LONGEST_PIECE) {
    convert_elements(plan->to, walk->data[0], walk->stride[0][0], plan->from, walk->data[1],
                     walk->stride[1][0], walk->count);
    return STATUS_OK;
  }
  Args args;
  args.plan = plan;
  tiling_build(&args.tiling, &plan->walk, plan->walk.rank == 1 ? LONGEST_PIECE : 1 << 12);
  double cost = (double)plan->walk.count * (double)(dtype_size(plan->to) + dtype_size(plan->from));
  parallel_for(args.tiling.count, cost / 2, copy_tiles, &args);
  return STATUS_OK;
}

const Operation cpu_copy = {copy};
