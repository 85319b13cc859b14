// How a product is shared out among multiprocessors. The choice of kernel and the launchers both
// reckon with this.
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
  MATMUL_TILE = 128,            // rows of a Hopper kernel's tile, and at most its float32 columns
  MATMUL_WIDE_DEPTH = 32,       // steps of k in a stage of `wide`
  MATMUL_PACKED_DEPTH = 64,     // and of `split` and `aligned`
  MATMUL_WIDE_MARGIN = 8,       // floats after each step of a stage that runs across the lines
  MATMUL_MOST_TAIL_SPLITS = 16, // they are added in float32, so the error bound counts them
  MATMUL_MOST_TAIL_WAVES = 3,
  MATMUL_LARGEST_CLUSTER = 8,
  MATMUL_SHALLOW_GROUPS = 3, // warpgroups, of 64 rows each
  MATMUL_SHALLOW_STAGES = 4, // at most, as deep as those of `wide`
  MATMUL_LEAN_SIDE = 32, // of a tile of `lean`, and the columns of `gemv`, or twice them along k
  MATMUL_THIN_ROWS = 8,
  MATMUL_THIN_COLUMNS = 32,
  MATMUL_THIN_DEPTH = 256,
  MATMUL_THIN_LONGEST = 1536, // split of k, which a thread sums in up to 96 float32 additions
};

typedef struct {
  // Split-k: stretches of this length are done side by side, and a second kernel adds them.
  int64_t split_length;
  int columns;     // of a tile of `wide`
  bool transposed; // whether the kernel computes cᵀ
  bool clustered;  // whether the splits are the blocks of a cluster, which adds them up itself
  int shares;      // of the rows, among the blocks of `shallow` that have the same columns
} MatmulTiling;

// A persistent kernel's last wave may have fewer tiles than there are workers. Those tiles are then
// split along k, and whoever finishes one last adds it up.
typedef struct {
  int splits;
  double stages; // the time of the whole product, in stages
} MatmulTail;

// Storing and adding partial sums costs about this many stages of `wide` or `split`.
static inline double matmul_tail_overhead(int splits) { return splits > 1 ? 2 + 0.6 * splits : 0; }

static inline MatmulTail matmul_tail(int64_t tiles, int workers, int64_t stages) {
  const double per_tile = 2;
  int64_t rest = tiles % workers, waves = tiles / workers;
  MatmulTail best = {1, rest ? (double)stages + per_tile : 0};
  for (int splits = 2; rest && splits <= MATMUL_MOST_TAIL_SPLITS; splits++) {
    int64_t length = (stages + splits - 1) / splits,
            rounds = (rest * splits + workers - 1) / workers;
    double time = (double)rounds * ((double)length + per_tile + 1) + matmul_tail_overhead(splits);
    bool none_is_empty = (splits - 1) * length < stages;
    if (none_is_empty && rounds <= MATMUL_MOST_TAIL_WAVES && time < 0.97 * best.stages)
      best.splits = splits, best.stages = time;
  }
  best.stages += (double)waves * ((double)stages + per_tile);
  return best;
}
