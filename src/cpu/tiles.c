#include "cpu/tiles.h"

#include "cpu/vectors.h"

enum { TRANSPOSED_WIDTH = 64, TRANSPOSED_SQUARE = 16, SMALL_MATRIX = 256 };

static void swap_dimensions(Walk *walk, int a, int b) {
  swap(&walk->size[a], &walk->size[b]);
  for (int i = 0; i < MAX_OPERANDS; i++) swap(&walk->stride[i][a], &walk->stride[i][b]);
}

// The dimension in which some operand is finer than in the last, or -1.
static int transposed_dimension(const Walk *walk) {
  int last = walk->rank - 1;
  for (int i = 1; i < MAX_OPERANDS; i++) {
    int finest = last;
    for (int d = 0; d < last; d++)
      if (walk->stride[i][d] > 0 && walk->stride[i][d] < walk->stride[i][finest]) finest = d;
    if (finest != last) return finest;
  }
  return -1;
}

static int64_t pieces(int64_t size, int64_t piece) {
  return size <= piece ? 1 : (size - 1) / piece + 1;
}

void tiling_build(Tiling *tiling, const Walk *given, int64_t capacity) {
  Walk *walk = &tiling->walk;
  *walk = *given;
  if (walk->rank == 1) {
    walk->size[walk->rank++] = 1;
    for (int i = 0; i < MAX_OPERANDS; i++) walk->stride[i][1] = 0;
    swap_dimensions(walk, 0, 1);
  }
  int across = walk->rank - 1, down = across - 1, transposed = transposed_dimension(walk);
  if (transposed >= 0) swap_dimensions(walk, transposed, down);
  for (int d = 0; d < down && walk->size[down] * walk->size[across] < SMALL_MATRIX; d++)
    if (walk->size[d] > walk->size[down]) swap_dimensions(walk, d, down);

  int64_t rows = walk->size[down], columns = walk->size[across];
  if (rows * columns <= capacity) {
    // One tile has the whole matrix.
  } else if (transposed >= 0) {
    int64_t width = capacity < 4 * TRANSPOSED_WIDTH * TRANSPOSED_WIDTH ? TRANSPOSED_WIDTH
                                                                       : 2 * TRANSPOSED_WIDTH,
            widest =
                capacity / least(rows, capacity / width) / TRANSPOSED_SQUARE * TRANSPOSED_SQUARE;
    if (columns > 2 * width || columns * TRANSPOSED_SQUARE > capacity)
      columns = least(columns, widest);
    if (rows * columns > capacity)
      rows = capacity / columns / TRANSPOSED_SQUARE * TRANSPOSED_SQUARE;
  } else {
    // Several operands' tiles share the first-level cache. Long rows are worked on where they lie.
    columns = least(columns, capacity / 2);
    rows = columns > capacity / 16 ? 1 : least(rows, capacity / 2 / columns);
  }
  tiling->is_transposed = transposed >= 0;
  tiling->rows = rows;
  tiling->columns = columns;
  tiling->count = pieces(walk->size[down], rows) * pieces(walk->size[across], columns);
  for (int d = 0; d < down; d++) tiling->count *= walk->size[d];
}

static int64_t tile_side(const Tiling *tiling, int d) {
  int from_end = tiling->walk.rank - d;
  return from_end == 1 ? tiling->columns : from_end == 2 ? tiling->rows : 1;
}

static void clip(Tile *tile) {
  const Walk *walk = &tile->tiling->walk;
  int across = walk->rank - 1, down = across - 1;
  tile->rows = least(tile->tiling->rows, walk->size[down] - tile->position[down]);
  tile->columns = least(tile->tiling->columns, walk->size[across] - tile->position[across]);
}

Tile tile_at(const Tiling *tiling, int64_t index) {
  Tile tile = {tiling, index};
  for (int d = tiling->walk.rank - 1; d >= 0 && index > 0; d--) {
    int64_t side = tile_side(tiling, d), count = pieces(tiling->walk.size[d], side);
    tile.position[d] = index % count * side;
    index /= count;
  }
  clip(&tile);
  return tile;
}

void tile_advance(Tile *tile) {
  tile->index++;
  for (int d = tile->tiling->walk.rank - 1; d >= 0; d--) {
    tile->position[d] += tile_side(tile->tiling, d);
    if (tile->position[d] < tile->tiling->walk.size[d]) break;
    tile->position[d] = 0;
  }
  clip(tile);
}

Block tile_block(const Tile *tile, int operand, Dtype dtype) {
  const Walk *walk = &tile->tiling->walk;
  const int64_t *stride = walk->stride[operand];
  int64_t offset = 0;
  for (int d = 0; d < walk->rank; d++) offset += tile->position[d] * stride[d];
  return (Block){dtype, (char *)walk->data[operand] + offset * dtype_size(dtype),
                 stride[walk->rank - 2], stride[walk->rank - 1]};
}

Runs runs_of(Block block, int64_t rows, int64_t columns) {
  const int64_t piece = 256, size = (int64_t)dtype_size(block.dtype);
  int64_t count = rows, length = columns;
  if (count > 1 && block.row_stride < block.column_stride) turn(&block), swap(&count, &length);
  int64_t step = block.column_stride * size, spacing = block.row_stride * size;
  if (step <= 0 || step > CACHE_LINE || spacing < 0) return (Runs){0};
  if (count > 1 && spacing >= length * step + CACHE_LINE)
    return (Runs){block.data, count, spacing, length * step};
  return (Runs){block.data, pieces((count - 1) * spacing + length * step, piece), piece, piece};
}

Prefetches tile_prefetches(const Tile *tile, const Dtype dtypes[MAX_OPERANDS]) {
  if (tile->tiling->count == 1) return (Prefetches){0};
  Prefetches prefetches = {1, {runs_of(tile_block(tile, 0, dtypes[0]), tile->rows, tile->columns)}};
  if (!tile->tiling->is_transposed) return prefetches;
  Tile next = *tile;
  tile_advance(&next);
  for (int i = 1; i < MAX_OPERANDS; i++)
    if (tile->tiling->walk.data[i])
      prefetches.runs[prefetches.operands++] =
          runs_of(tile_block(&next, i, dtypes[i]), next.rows, next.columns);
  return prefetches;
}

void prefetch_share(const Prefetches *prefetches, int share, int shares) {
  for (const Runs *runs = prefetches->runs; runs < prefetches->runs + prefetches->operands;
       runs++) {
    int64_t each = (runs->count + shares - 1) / shares,
            end = least((share + 1) * each, runs->count);
    for (int64_t run = share * each; run < end; run++) {
      const char *start = runs->start + run * runs->spacing;
      int64_t skew = runs->spacing == runs->bytes ? 0 : (int64_t)((uintptr_t)start % CACHE_LINE);
      prefetch_all(start, -skew, runs->bytes + skew);
    }
  }
}
