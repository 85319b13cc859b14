// A walk cut into small matrices, which can be worked on in any order. Short rows share a tile, and
// a transposed operand makes it nearly square, so that every cache line fetched is used whole.
#pragma once

#include "core/plans/walk.h"
#include "cpu/convert.h"
#include "cpu/vectors.h"

typedef struct {
  Walk walk;             // of rank 2 or more; a tile spans its last two dimensions
  int64_t rows, columns; // of a whole tile
  int64_t count;
  bool is_transposed; // some operand
} Tiling;

// A tile has up to `capacity` elements, which is at least 2048.
void tiling_build(Tiling *tiling, const Walk *given, int64_t capacity);

// for (Tile tile = tile_at(tiling, first); tile.index < end; tile_advance(&tile))
typedef struct {
  const Tiling *tiling;
  int64_t index, rows, columns;
  int64_t position[MAX_RANK]; // of its first element
} Tile;

Tile tile_at(const Tiling *tiling, int64_t index);
void tile_advance(Tile *tile);

// This and `runs_of` are inline since a struct that is returned through memory waits for all
// earlier stores, which here have missed the cache.
static inline Block tile_block(const Tile *tile, int operand, Dtype dtype) {
  const Walk *walk = &tile->tiling->walk;
  const int64_t *stride = walk->stride[operand];
  int64_t offset = 0;
  for (int d = 0; d < walk->rank; d++) offset += tile->position[d] * stride[d];
  return (Block){dtype, (char *)walk->data[operand] + offset * dtype_size(dtype),
                 stride[walk->rank - 2], stride[walk->rank - 1]};
}

// Cache lines to ask for ahead of need.
typedef struct {
  const char *start;
  int64_t count, spacing, bytes;
} Runs;
typedef struct {
  int operands;
  Runs runs[MAX_OPERANDS];
} Prefetches;

static inline Runs runs_of(Block block, int64_t rows, int64_t columns) {
  const int64_t size = (int64_t)dtype_size(block.dtype);
  int64_t count = rows, length = columns;
  if (count > 1 && block.row_stride < block.column_stride) turn(&block), swap(&count, &length);
  int64_t step = block.column_stride * size, spacing = block.row_stride * size;
  if (step <= 0 || step > CACHE_LINE || spacing < 0) return (Runs){0};
  if (count > 1 && spacing >= length * step + CACHE_LINE)
    return (Runs){block.data, count, spacing, length * step};
  return (Runs){block.data, ((count - 1) * spacing + length * step - 1) / CACHE_LINE + 1,
                CACHE_LINE, CACHE_LINE};
}

// Lists the result's, and the inputs' if one is transposed. Past the last tile there are none.
void prefetch_tile(Prefetches *prefetches, const Tile *tile, const Dtype dtypes[MAX_OPERANDS]);
// Asks for one of so many equal shares of them, and takes it off the list.
void prefetch_share(Prefetches *prefetches, int shares_left);
