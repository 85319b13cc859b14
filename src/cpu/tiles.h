// Working through lines a few neighbours and a chunk at a time, so that columns share what each
// brings into the cache. Chunks hold doubles or 64-bit integers, whatever the dtype.
#pragma once

#include "core/base/dtype.h"
#include "core/plans/lines.h"

enum { TILE_LINES = 16, LINE_CHUNK = 256 };

typedef union {
  double real[LINE_CHUNK];
  int64_t integer[LINE_CHUNK];
} LineChunk;

typedef struct {
  const Lines *lines;
  int count;
  int64_t offset[TILE_LINES][LINE_OPERANDS]; // of each line's first element
} Tile;

// Calls `visit` until every line has been in one tile.
void each_tile(const Lines *lines, void (*visit)(const Tile *tile, void *context), void *context);

static inline int chunk_length(const Tile *tile, int64_t start) {
  int64_t left = tile->lines->length - start;
  return left < LINE_CHUNK ? (int)left : LINE_CHUNK;
}

void *tile_element(const Tile *tile, int line, int operand, Dtype dtype, int64_t position);
// Both move `chunk_length` elements.
void tile_load(const Tile *tile, int line, int operand, Dtype dtype, int64_t start,
               LineChunk *chunk);
void tile_store(const Tile *tile, int line, Dtype dtype, int64_t start, const LineChunk *chunk);

double sum_of_reals(const double *values, int count);
