// Strided copies and dtype conversions on the CPU.
#include "core/plans/copy.h"
#include "cpu/operations.h"
#include "cpu/parallel.h"
#include "cpu/tiles.h"
#include "cpu/vectors.h"

enum { PIECE = 1 << 16 };         // of a walk that is one row
enum { MOST_WRITTEN = 32 << 10 }; // bytes, by a tile

typedef struct {
  const CopyPlan *plan;
  Tiling tiling;
} Args;

static void copy_tiles(const void *context, int64_t first, int64_t end) {
  const Args *args = context;
  const CopyPlan *plan = args->plan;
  Tile next = tile_at(&args->tiling, first);
  for (Tile tile = next; tile.index < end; tile_advance(&tile)) {
    Prefetches prefetches;
    tile_advance(&next);
    prefetch_tile(&prefetches, &next, (Dtype[MAX_OPERANDS]){plan->to, plan->from});
    prefetch_share(&prefetches, 1);
    convert_block(tile_block(&tile, 0, plan->to), tile_block(&tile, 1, plan->from), tile.rows,
                  tile.columns);
  }
}

static void copy_pieces(const void *context, int64_t first, int64_t end) {
  const CopyPlan *plan = context;
  const Walk *walk = &plan->walk;
  const Block to = {plan->to, walk->data[0], 0, walk->stride[0][0]},
              from = {plan->from, walk->data[1], 0, walk->stride[1][0]};
  const int64_t size = (int64_t)dtype_size(plan->to), stop = least(end * PIECE, walk->count);
  // Plain copies and fills do best with everything at once.
  bool is_plain = plan->to == plan->from && (from.column_stride == 1 || from.column_stride == 0),
       prefetches = to.column_stride == 1 && !is_plain;
  const int64_t stretch = prefetches ? PREFETCH_BYTES >> __builtin_ctzll(size) : stop;
  for (int64_t start = first * PIECE; start < stop; start += stretch) {
    if (start + stretch < stop)
      prefetch_all(block_element(&to, 0, start), PREFETCH_BYTES,
                   least(stop - start - stretch, stretch) * size);
    convert_block(block_from(to, 0, start), block_from(from, 0, start), 1,
                  least(stretch, stop - start));
  }
}

static Status copy(const Launch *launch, const void *untyped) {
  (void)launch;
  const CopyPlan *plan = untyped;
  const Walk *walk = &plan->walk;
  int64_t to_size = (int64_t)dtype_size(plan->to), from_size = (int64_t)dtype_size(plan->from);
  double cost = (double)walk->count * (double)(to_size + from_size) / 2;
  if (walk->rank == 1) {
    parallel_for((walk->count - 1) / PIECE + 1, cost, copy_pieces, plan);
    return STATUS_OK;
  }
  Args args;
  args.plan = plan;
  tiling_build(&args.tiling, walk, least(BUFFER_BYTES / from_size, MOST_WRITTEN / to_size));
  parallel_for(args.tiling.count, cost, copy_tiles, &args);
  return STATUS_OK;
}

const Operation cpu_copy = {copy};
