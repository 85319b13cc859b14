#include "cpu/tiles.h"

enum { TRANSPOSED_WIDTH = 128, SQUARE = 8, SMALL_MATRIX = 256 };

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
    int64_t widest = capacity / least(rows, capacity / TRANSPOSED_WIDTH) / SQUARE * SQUARE;
    if (columns > 2 * (int64_t)TRANSPOSED_WIDTH) columns = least(columns, widest);
    if (rows * columns > capacity) rows = capacity / columns / SQUARE * SQUARE;
  } else {
    // Several operands' tiles share the first-level cache.
    columns = least(columns, capacity / 2);
    rows = least(rows, capacity / 2 / columns);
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

void prefetch_share(Prefetches *prefetches, int shares_left) {
  for (int i = 0; i < prefetches->operands; i++) {
    Runs *runs = &prefetches->runs[i];
    const int count = (int)((unsigned)(runs->count + shares_left - 1) / (unsigned)shares_left);
    const int64_t spacing = runs->spacing, bytes = runs->bytes;
    const char *start = runs->start;
    runs->start += count * spacing, runs->count -= count;
    if (spacing == bytes) {
      prefetch_all(start, 0, count * bytes);
      continue;
    }
    for (int run = 0; run < count; run++, start += spacing) {
      int64_t skew = (int64_t)((uintptr_t)start % CACHE_LINE);
      prefetch_all(start, -skew, bytes + skew);
    }
  }
}

void prefetch_tile(Prefetches *prefetches, const Tile *tile, const Dtype dtypes[MAX_OPERANDS]) {
  const Tiling *tiling = tile->tiling;
  prefetches->operands = 0;
  if (tile->index >= tiling->count) return;
  for (int i = 0; i < (tiling->is_transposed ? MAX_OPERANDS : 1); i++)
    if (tiling->walk.data[i])
      prefetches->runs[prefetches->operands++] =
          runs_of(tile_block(tile, i, dtypes[i]), tile->rows, tile->columns);
}
