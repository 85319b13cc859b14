// The constants were fitted on an H100 and an H200.
#include "cuda/ops/matmul/estimates.h"

#include <math.h>

// Packed operands may take this much scratch, which leaves room under 2 GiB for partial sums.
#define PACKING_LIMIT (0x1p31 - 0x1p26)
#define MOST_PARTIAL_MEGABYTES 64

// A kernel works through its tiles in waves, and through each tile's k in stages.
typedef struct {
  MatmulKernel kernel;
  int rows, columns, depth;
  double start, per_tile, per_stage;
  double if_unaligned; // what such an operand adds to a stage, as a share of it
  double per_megabyte; // read
  double in_cluster;   // to add up splits there; 0 if it cannot
  double if_ragged;    // what a transposed or unaligned result adds to a tile
  int longest;         // split of k; 0 for any
  bool needs_cluster;  // to split k
} Speed;

static const Speed LEAN = {
    KERNEL_LEAN, MATMUL_LEAN_SIDE,     MATMUL_LEAN_SIDE, 64, 2.7, 0.15, 0.45, 0, 0.37,
    0.5,         .needs_cluster = true};
static const Speed SLICED = {KERNEL_SLICED, 16, 32, 128, 3.9, 0.45, 0.58, 0.11, 0.37};
static const Speed TILED = {KERNEL_TILED, 32, 64, 64, 1.9, 2.4, 0.88, 0.05, 0.45};
static const Speed GENERAL = {KERNEL_GENERAL, 16, 32, 128, 0, 2, 2.5};
static const Speed THIN = {KERNEL_THIN,
                           MATMUL_THIN_ROWS,
                           MATMUL_THIN_COLUMNS,
                           MATMUL_THIN_DEPTH,
                           3,
                           0.72,
                           0.85,
                           0,
                           0.42,
                           0.1,
                           .longest = MATMUL_THIN_LONGEST};
static const Speed WIDE[] = {
    {KERNEL_WIDE, MATMUL_TILE, 128, MATMUL_WIDE_DEPTH, 2.4, 1.72, 1.12, 0.12, 0.4, 1.3, 0.55},
    {KERNEL_WIDE, MATMUL_TILE, 96, MATMUL_WIDE_DEPTH, 2.6, 1.43, 0.91, 0.16, 0.4, 1.1, 0.35},
    {KERNEL_WIDE, MATMUL_TILE, 64, MATMUL_WIDE_DEPTH, 2.4, 1.16, 0.71, 0.19, 0.4, 1, 0.2},
    {KERNEL_WIDE, MATMUL_TILE, 32, MATMUL_WIDE_DEPTH, 3, 0.81, 0.52, 0.26, 0.38, 0.6},
};

// `wide` and `shallow` skip the second half of their last stage, if k ends before it.
static double wide_stages(const MatmulPlan *plan) {
  return pieces(plan->k, MATMUL_WIDE_DEPTH / 2) / 2;
}

// Tries k whole, split so as to fill one wave or two, and split among the blocks of a cluster.
static Estimate estimate(const Speed *speed, bool transposed, const MatmulPlan *plan,
                         const MatmulResources *gpu) {
  Estimate best = {whole(speed->kernel, plan), INFINITY};
  double count = transposed ? tiles(&best.choice, speed->columns, speed->rows)
                            : tiles(&best.choice, speed->rows, speed->columns);
  double stages = pieces(plan->k, speed->depth), memory = memory_time(plan, speed->per_megabyte);
  double per_stage = speed->per_stage *
                     (1 + speed->if_unaligned *
                              (!is_aligned(plan, &plan->a, 16) + !is_aligned(plan, &plan->b, 16)));
  double per_tile =
      speed->per_tile + speed->if_ragged * (transposed || !is_aligned(plan, &plan->c, 16));
  double fewest = speed->longest ? pieces(plan->k, speed->longest) : 1;
  int largest_cluster = speed->in_cluster > 0 && gpu->runs_sm90_code ? MATMUL_LARGEST_CLUSTER : 1;
  bool may_have_partials = gpu->has_scratch && stages > 2 && !speed->needs_cluster;

  // Negative numbers count waves to fill, and positive ones the blocks of a cluster.
  for (int way = may_have_partials ? -2 : 1; way <= largest_cluster && way <= stages; way++) {
    double wanted = way < 0 ? fmax(floor(-way * gpu->multiprocessors / count), fewest) : way;
    if (wanted < fewest || (way < 0 && wanted < 2)) continue;
    if (way > 1 && speed->kernel == KERNEL_WIDE && count > gpu->clusters[way]) break;
    if (way > 2 && speed->needs_cluster && count > gpu->clusters[way]) break;
    double length = ceil(stages / wanted), splits = ceil(stages / length);
    double steps = speed->kernel == KERNEL_WIDE && splits == 1 ? wide_stages(plan) : length;
    double time = speed->start + fmax(memory, ceil(count * splits / gpu->multiprocessors) *
                                                  (per_tile + per_stage * steps));
    // A second kernel takes a launch, and a pass over the partial sums.
    if (splits > 1)
      time += way > 0 ? speed->in_cluster : 3.2 + 0.3 * splits * megabytes(plan, plan->m, plan->n);
    bool fits = way > 0 || (splits * megabytes(plan, plan->m, plan->n) <= MOST_PARTIAL_MEGABYTES &&
                            splits <= MOST_GRID_LAYERS);
    if (time >= best.time || !fits) continue;
    best.time = time;
    best.choice.tiling = (MatmulTiling){splits > 1 ? (int64_t)length * speed->depth : plan->k,
                                        speed->columns, transposed, way > 1 && splits > 1};
  }
  return best;
}

Estimate estimate_turned(MatmulKernel kernel, const MatmulPlan *plan, const MatmulResources *gpu) {
  static const Speed *const speeds[] = {[KERNEL_SLICED] = &SLICED,
                                        [KERNEL_TILED] = &TILED,
                                        [KERNEL_GENERAL] = &GENERAL,
                                        [KERNEL_THIN] = &THIN};
  const Speed *speed = speeds[kernel];
  return estimate(speed, plan->n <= speed->rows && plan->n < plan->m, plan, gpu);
}

Estimate estimate_wide(const MatmulPlan *plan, const MatmulResources *gpu) {
  Estimate best = {.time = INFINITY};
  for (const Speed *speed = WIDE; speed < WIDE + sizeof WIDE / sizeof *WIDE; speed++) {
    best = quicker(best, estimate(speed, false, plan, gpu));
    if (plan->m < plan->n) best = quicker(best, estimate(speed, true, plan, gpu));
  }
  return best;
}

Estimate estimate_shallow(const MatmulPlan *plan, const MatmulResources *gpu) {
  Estimate shallow = {whole(KERNEL_SHALLOW, plan), INFINITY};
  double stages = wide_stages(plan), strips = (double)plan->batch * pieces(plan->n, MATMUL_TILE);
  if (stages > MATMUL_SHALLOW_STAGES || strips > INT32_MAX / 2) return shallow;
  double units = pieces(plan->m, MATMUL_TILE / 2),
         shares = fmax(1, fmin(floor(gpu->multiprocessors / strips), units));
  double rounds = ceil(units / shares / MATMUL_SHALLOW_GROUPS),
         waves = ceil(strips * shares / gpu->multiprocessors);
  shallow.choice.tiling.shares = (int)shares;
  double per_round = (is_aligned(plan, &plan->c, 16) ? 2.1 : 3) + 1.52 * stages;
  shallow.time =
      fmax(2 + memory_time(plan, 0.4), 0.4 + waves * (1 + 1.4 * stages + rounds * per_round));
  return shallow;
}

static double panel_bytes(const MatmulChoice *panel, double line_bytes, double entry_bytes) {
  return (double)panel->batch * (double)(panel->m + panel->n + 384) * line_bytes +
         tiles(panel, 128, 128) * 128 * 128 * entry_bytes;
}

MatmulChoice in_panels(MatmulKernel kernel, const MatmulPlan *plan) {
  double line_bytes = (kernel == KERNEL_SPLIT ? 4.1 : 2) * ((double)plan->k + 64);
  double entry_bytes = kernel == KERNEL_SPLIT ? 0.22 : 0; // for the guard
  MatmulChoice panel = whole(kernel, plan);
  while (panel_bytes(&panel, line_bytes, entry_bytes) > PACKING_LIMIT) {
    int64_t *longer = panel.m > panel.n ? &panel.m : &panel.n;
    if (panel.batch > 1)
      panel.batch = share_of(panel.batch, 2, 1);
    else if (*longer > 256)
      *longer = share_of(*longer, 2, 256);
    else
      return whole(KERNEL_CUBLAS, plan);
  }
  return panel;
}

Estimate estimate_split(const MatmulPlan *plan, const MatmulResources *gpu) {
  MatmulChoice panel = in_panels(KERNEL_SPLIT, plan);
  if (panel.kernel != KERNEL_SPLIT || gpu->multiprocessors < 2) return (Estimate){panel, INFINITY};
  double panels =
      pieces(plan->batch, panel.batch) * pieces(plan->m, panel.m) * pieces(plan->n, panel.n);
  double pairs = fmin(tiles(&panel, 2 * MATMUL_TILE, MATMUL_TILE),
                      tiles(&panel, MATMUL_TILE, 2 * MATMUL_TILE));
  double stages = pieces(plan->k, MATMUL_PACKED_DEPTH);
  double strips = pieces(panel.m, MATMUL_TILE) +
                  (matmul_is_gram(plan) && panels == 1 ? 0 : pieces(panel.n, MATMUL_TILE));
  double packed = (double)panel.batch * strips * stages;
  MatmulTail tail = matmul_tail((int64_t)pairs, gpu->multiprocessors / 2, (int64_t)stages);
  return (Estimate){panel, panels * (7.5 + 0.025 * packed + 1.1 * tail.stages +
                                     2.4 * ceil(2 * pairs / gpu->multiprocessors))};
}

// It keeps too few loads in flight to stream from DRAM.
Estimate estimate_lean(const MatmulPlan *plan, const MatmulResources *gpu) {
  bool fits = is_in_vectors(plan, 0) && is_in_vectors(plan, 1) &&
              megabytes(plan, plan->m + plan->n, plan->k) <= 8 &&
              (double)plan->batch * pieces(plan->m, MATMUL_LEAN_SIDE) <= MOST_GRID_LAYERS;
  return fits ? estimate(&LEAN, false, plan, gpu) : (Estimate){.time = INFINITY};
}
