// A walk cut into small matrices, which can be worked on in any order. Short rows share a tile, and
// a transposed operand makes it nearly square, so that every cache line fetched is used whole.
#pragma once

#include "core/plans/walk.h"
#include "cpu/convert.h"

typedef struct {
  Walk walk;             // of rank 2 or more; a tile spans its last two dimensions
  int64_t rows, columns; // of a whole tile
  int64_t count;
  bool is_transposed; // some operand
} Tiling;

// A tile has up to `capacity` elements.
void tiling_build(Tiling *tiling, const Walk *given, int64_t capacity);

// for (Tile tile = tile_at(tiling, first); tile.index < end; tile_advance(&tile))
typedef struct {
  const Tiling *tiling;
  int64_t index, rows, columns;
  int64_t position[MAX_RANK]; // of its first element
} Tile;

Tile tile_at(const Tiling *tiling, int64_t index);
void tile_advance(Tile *tile);
Block tile_block(const Tile *tile, int operand, Dtype dtype);

// The cache lines that work on a tile can ask for ahead of need: the result's, and the next
// tile's of the inputs if one is transposed.
typedef struct {
  const char *start;
  int64_t count, spacing, bytes;
} Runs;
typedef struct {
  int operands;
  Runs runs[MAX_OPERANDS];
} Prefetches;

Runs runs_of(Block block, int64_t rows, int64_t columns);
Prefetches tile_prefetches(const Tile *tile, const Dtype dtypes[MAX_OPERANDS]);
// Asks for one of so many equal shares of them.
void prefetch_share(const Prefetches *prefetches, int share, int shares);
