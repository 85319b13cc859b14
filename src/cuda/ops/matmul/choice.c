// The times here, in microseconds, were fitted on an H100.
#include "cuda/ops/matmul/choice.h"

#include <float.h>
#include <math.h>

// Packed operands may take this much scratch, which leaves room under 2 GiB for partial sums.
#define PACKING_LIMIT (0x1p31 - 0x1p26)
#define MOST_PARTIAL_MEGABYTES 64
#define MOST_GRID_LAYERS 65535
// A product that takes no longer than this is bound by its launch.
#define LAUNCH_TIME 6

static double pieces(int64_t size, int64_t piece) {
  if (size <= piece) return 1; // spares the smallest products a division
  int64_t count = (size + piece - 1) / piece;
  return (double)count;
}

static double tiles(const MatmulChoice *panel, int64_t rows, int64_t columns) {
  return (double)panel->batch * pieces(panel->m, rows) * pieces(panel->n, columns);
}

static double multiply_adds(const MatmulPlan *plan) {
  return (double)plan->batch * (double)plan->m * (double)plan->n * (double)plan->k;
}

static MatmulChoice whole(MatmulKernel kernel, const MatmulPlan *plan) {
  return (MatmulChoice){kernel, plan->batch, plan->m, plan->n, {plan->k}};
}

static int64_t share_of(int64_t size, int64_t shares, int64_t multiple) {
  return (int64_t)pieces(size, shares * multiple) * multiple;
}

typedef struct {
  MatmulChoice choice;
  double time;
} Estimate;

static Estimate quicker(Estimate first, Estimate second) {
  return second.time < first.time ? second : first;
}

static bool is_aligned(const MatmulPlan *plan, const Matrix *matrix, uint32_t bytes) {
  return matrix_alignment(matrix, plan->dtype) >= bytes;
}

static bool runs_along_k(const MatmulPlan *plan, int side) {
  return side ? plan->b.transposed : !plan->a.transposed;
}

static double megabytes(const MatmulPlan *plan, int64_t rows, int64_t columns) {
  return 4e-6 * (double)plan->batch * (double)rows * (double)columns;
}

static double memory_time(const MatmulPlan *plan, double per_megabyte_read) {
  return per_megabyte_read * megabytes(plan, plan->m + plan->n, plan->k) +
         0.54 * megabytes(plan, plan->m, plan->n);
}

// A kernel works through its tiles in waves, and through each tile's k in stages.
typedef struct {
  MatmulKernel kernel;
  int64_t rows, columns, depth;
  double start, per_tile, per_stage;
  double if_unaligned; // what such an operand adds to a stage, as a share of it
  double per_megabyte; // read
  double in_cluster;   // to add up splits there; 0 if it cannot
  int64_t longest;     // split of k; 0 for any
  bool needs_cluster;  // to split k
} Speed;

static const Speed LEAN = {
    KERNEL_LEAN, MATMUL_LEAN_SIDE, MATMUL_LEAN_SIDE, 64, 2.7, 0.15, 0.45, 0, 0.37, 0.5, 0, true};
static const Speed SLICED = {KERNEL_SLICED, 16, 32, 128, 3.9, 0.45, 0.58, 0.11, 0.37};
static const Speed TILED = {KERNEL_TILED, 32, 64, 64, 1.9, 2.4, 0.88, 0.05, 0.45};
static const Speed GENERAL = {KERNEL_GENERAL, 16, 32, 128, 0, 2, 2.5};
static const Speed THIN = {KERNEL_THIN,
                           MATMUL_THIN_ROWS,
                           MATMUL_THIN_COLUMNS,
                           MATMUL_THIN_DEPTH,
                           3.8,
                           0.72,
                           0.85,
                           0,
                           0.42,
                           0.1,
                           MATMUL_THIN_LONGEST};
static const Speed WIDE[] = {
    {KERNEL_WIDE, MATMUL_TILE, 128, MATMUL_WIDE_DEPTH, 3.2, 1.95, 1.11, 0.14, 0.48, 2.5},
    {KERNEL_WIDE, MATMUL_TILE, 96, MATMUL_WIDE_DEPTH, 3, 1.48, 0.925, 0.17, 0.45, 2.1},
    {KERNEL_WIDE, MATMUL_TILE, 64, MATMUL_WIDE_DEPTH, 3.2, 1.19, 0.72, 0.2, 0.42, 1.6},
    {KERNEL_WIDE, MATMUL_TILE, 32, MATMUL_WIDE_DEPTH, 3.5, 0.74, 0.51, 0.25, 0.4, 1.4},
};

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
    double time = speed->start + fmax(memory, ceil(count * splits / gpu->multiprocessors) *
                                                  (speed->per_tile + per_stage * length));
    // A second kernel takes a launch, and a pass over the partial sums.
    if (splits > 1)
      time += way > 0 ? speed->in_cluster : 3.5 + 0.3 * splits * megabytes(plan, plan->m, plan->n);
    bool fits = way > 0 || (splits * megabytes(plan, plan->m, plan->n) <= MOST_PARTIAL_MEGABYTES &&
                            splits <= MOST_GRID_LAYERS);
    if (time >= best.time || !fits) continue;
    best.time = time;
    best.choice.tiling = (MatmulTiling){splits > 1 ? (int64_t)length * speed->depth : plan->k,
                                        (int)speed->columns, transposed, way > 1 && splits > 1};
  }
  return best;
}

// These take the short side of a thin result as their tile's rows.
static Estimate estimate_turned(const Speed *speed, const MatmulPlan *plan,
                                const MatmulResources *gpu) {
  return estimate(speed, plan->n <= speed->rows && plan->n < plan->m, plan, gpu);
}

static Estimate estimate_wide(const MatmulPlan *plan, const MatmulResources *gpu) {
  Estimate best = {.time = INFINITY};
  for (const Speed *speed = WIDE; speed < WIDE + sizeof WIDE / sizeof *WIDE; speed++) {
    best = quicker(best, estimate(speed, false, plan, gpu));
    if (plan->m < plan->n) best = quicker(best, estimate(speed, true, plan, gpu));
  }
  return best;
}

// How many multiply-adds each packed entry takes part in.
static double reuse(const MatmulChoice *panel) {
  return (double)panel->m * (double)panel->n /
         (128 * (pieces(panel->m, 128) + pieces(panel->n, 128)));
}

static double panel_bytes(const MatmulChoice *panel, double line_bytes, double entry_bytes) {
  return (double)panel->batch * (double)(panel->m + panel->n + 384) * line_bytes +
         tiles(panel, 128, 128) * 128 * 128 * entry_bytes;
}

static MatmulChoice in_panels(MatmulKernel kernel, const MatmulPlan *plan) {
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

static Estimate estimate_split(const MatmulPlan *plan, const MatmulResources *gpu) {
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
  return (Estimate){panel, panels * (8.8 + 0.027 * packed + 1.06 * tail.stages +
                                     2.4 * ceil(2 * pairs / gpu->multiprocessors))};
}

static bool operands_are_aligned(const MatmulPlan *plan, uint32_t bytes) {
  return is_aligned(plan, &plan->a, bytes) && is_aligned(plan, &plan->b, bytes);
}

static bool is_readable_in_place(const MatmulPlan *plan, const MatmulResources *gpu) {
  return gpu->runs_sm90_code && operands_are_aligned(plan, 16);
}

// Whether a few small tiles are done sooner than the host can call cuBLAS. Rows that straddle cache
// lines take twice as long to read.
static bool is_brief(const MatmulPlan *plan, const MatmulResources *gpu) {
  MatmulChoice all = whole(KERNEL_DIRECT, plan);
  int most_waves = operands_are_aligned(plan, 128) ? 2 : 1;
  return plan->k <= 1100 && tiles(&all, 64, 64) <= most_waves * gpu->multiprocessors &&
         plan->batch * (plan->m + plan->n) * plan->k * dtype_size(plan->dtype) <= 12 << 20;
}

// Matrices of one well-filled tile each, until there are so many that memory bounds cuBLAS too.
static bool is_batch_of_tiles(const MatmulPlan *plan, const MatmulResources *gpu) {
  return plan->m >= 32 && plan->m <= 64 && plan->n >= 32 && plan->n <= 64 && plan->k <= 64 &&
         plan->batch <= 32 * (int64_t)gpu->multiprocessors;
}

// Vectors and the smallest products are quicker at full precision, and cuBLAS on rows that straddle
// cache lines.
static bool suits_tf32(const MatmulPlan *plan, const MatmulResources *gpu) {
  MatmulChoice all = whole(KERNEL_TF32, plan);
  return plan->m > 1 && plan->n > 1 && multiply_adds(plan) > 0x1p24 && gpu->runs_sm90_code &&
         operands_are_aligned(plan, 128) && (runs_along_k(plan, 0) || runs_along_k(plan, 1)) &&
         is_brief(plan, gpu) && 2 * tiles(&all, 128, 128) <= gpu->multiprocessors;
}

// Whether all of the rows of a, or of the columns of b, come in aligned vectors.
static bool is_in_vectors(const MatmulPlan *plan, int side) {
  const Matrix *matrix = side ? &plan->b : &plan->a;
  return is_aligned(plan, matrix, 16) &&
         (runs_along_k(plan, side) ? plan->k * (int64_t)dtype_size(plan->dtype) % 16
                                   : (side ? plan->n : plan->m) % 4) == 0;
}

// It keeps too few loads in flight to stream from DRAM.
static Estimate estimate_lean(const MatmulPlan *plan, const MatmulResources *gpu) {
  bool fits = is_in_vectors(plan, 0) && is_in_vectors(plan, 1) &&
              megabytes(plan, plan->m + plan->n, plan->k) <= 8 &&
              (double)plan->batch * pieces(plan->m, MATMUL_LEAN_SIDE) <= MOST_GRID_LAYERS;
  return fits ? estimate(&LEAN, false, plan, gpu) : (Estimate){.time = INFINITY};
}

// A few rows or columns. Past some tens of megabytes, cuBLAS keeps memory as busy.
static bool choose_gemv(const MatmulPlan *plan, const MatmulResources *gpu, MatmulChoice *choice) {
  const double most_bytes = 80e6, most_blocks = 1.5 * gpu->multiprocessors, most_turns = 24;
  int few = plan->n < plan->m;
  if ((few ? plan->n : plan->m) > MATMUL_THIN_ROWS || plan->widens ||
      plan->batch > MOST_GRID_LAYERS || !runs_along_k(plan, few) || !is_in_vectors(plan, 0) ||
      !is_in_vectors(plan, 1))
    return false;
  // A block has so many bytes of each line in flight.
  bool is_along = runs_along_k(plan, !few);
  int64_t size = (int64_t)dtype_size(plan->dtype), turn = is_along ? 1536 : 1024,
          lines = few ? plan->m : plan->n;
  double count =
      (double)plan->batch * pieces(lines, is_along ? MATMUL_LEAN_SIDE / 2 : MATMUL_LEAN_SIDE);
  double turns = pieces(plan->k * size, turn),
         bytes = (double)plan->batch * (double)lines * (double)(plan->k * size);
  double splits = gpu->runs_sm90_code
                      ? fmin(fmin(turns, MATMUL_LARGEST_CLUSTER), floor(most_blocks / count))
                      : 1;
  int64_t length = splits > 1 ? share_of(plan->k, (int64_t)splits, 512 / size) : plan->k;
  *choice = whole(KERNEL_GEMV, plan);
  choice->tiling = (MatmulTiling){length, 0, few, length < plan->k};
  // Blocks with little to read take longer to start than to run.
  bool are_slight = plan->k * size < 1024 && count > 3 * gpu->multiprocessors;
  return bytes <= most_bytes && !are_slight && pieces(length * size, turn) <= most_turns;
}

// A small product costs cuBLAS more to start than to run.
static MatmulChoice general_or_cublas(const MatmulPlan *plan, const MatmulResources *gpu) {
  Estimate general = estimate_turned(&GENERAL, plan, gpu);
  return gpu->has_fast_float64 && general.time <= LAUNCH_TIME ? general.choice
                                                              : whole(KERNEL_CUBLAS, plan);
}

// cuBLAS is fast on 16-bit matrices only when every row is aligned to 16 bytes.
static MatmulChoice choose_16_bit(const MatmulPlan *plan, const MatmulResources *gpu) {
  MatmulChoice choice;
  if (gpu->runs_sm90_code && choose_gemv(plan, gpu, &choice)) return choice;
  if (!plan->widens && is_readable_in_place(plan, gpu) &&
      (is_brief(plan, gpu) || is_batch_of_tiles(plan, gpu)))
    return whole(KERNEL_DIRECT, plan);
  bool aligned =
      operands_are_aligned(plan, 16) && matrix_alignment(&plan->c, matmul_result_dtype(plan)) >= 16;
  if (!aligned && gpu->runs_sm90_code && gpu->has_scratch && multiply_adds(plan) >= 0x1p29) {
    MatmulChoice panel = in_panels(KERNEL_ALIGNED, plan);
    if (panel.kernel == KERNEL_ALIGNED && reuse(&panel) >= 300 &&
        3 * tiles(&panel, 128, 256) >= gpu->multiprocessors)
      return panel;
  }
  // One wave of small tiles gets through a modest k before a second kernel could be started.
  choice = general_or_cublas(plan, gpu);
  choice.avoids_workspace = aligned && gpu->capability == 90 && plan->m > 1 && plan->n > 1 &&
                            plan->k <= 5000 &&
                            tiles(&choice, 1, 1) <= 2048.0 * gpu->multiprocessors;
  return choice;
}

static MatmulChoice choose_float32(const MatmulPlan *plan, const MatmulResources *gpu) {
  bool is_full = plan->precision == PRECISION_FULL;
  MatmulChoice choice;
  if (gpu->has_fast_float64 && gpu->capability <= 90 && choose_gemv(plan, gpu, &choice))
    return choice;
  if (!is_full && suits_tf32(plan, gpu)) return whole(KERNEL_TF32, plan);
  // The small kernels sum in float64, and the others redo some entries in it.
  if (!gpu->has_fast_float64) return whole(KERNEL_CUBLAS, plan);

  // Small products cost cuBLAS more to start than to run, and a short script the time to load it.
  Estimate best = estimate_lean(plan, gpu);
  if (best.time <= SLICED.start + SLICED.per_tile + SLICED.per_stage) return best.choice;
  best = quicker(best, estimate_turned(&SLICED, plan, gpu));
  if (best.time <= LAUNCH_TIME) return best.choice;
  best = quicker(best, estimate_turned(&TILED, plan, gpu));
  if (best.time <= LAUNCH_TIME) return best.choice;
  if (!is_full) return whole(KERNEL_CUBLAS, plan);

  int64_t shorter = plan->m < plan->n ? plan->m : plan->n;
  Estimate thin = {.time = INFINITY};
  if (shorter <= MATMUL_THIN_ROWS && plan->batch <= MOST_GRID_LAYERS)
    thin = estimate_turned(&THIN, plan, gpu);
  if (gpu->runs_sm90_code) {
    best = quicker(quicker(best, thin), estimate_wide(plan, gpu));
    if (gpu->has_scratch && best.time > 15) best = quicker(best, estimate_split(plan, gpu));
  } else {
    best = gpu->capability == 80 ? thin : (Estimate){.time = INFINITY};
  }
  // cuBLAS keeps memory busy for a vector, and has smaller tiles for a batch of small matrices.
  double cublas = 6 + fmax(tiles(&best.choice, 32, 32) * 32 * 32 * (double)plan->k / 21e6,
                           memory_time(plan, 0.4));
  double allowed = shorter == 1                                            ? 9
                   : plan->batch > 1 && best.choice.kernel != KERNEL_SPLIT ? 1.3 * cublas
                                                                           : DBL_MAX;
  return best.time <= allowed ? best.choice : whole(KERNEL_CUBLAS, plan);
}

MatmulChoice matmul_choose(const MatmulPlan *plan, const MatmulResources *gpu) {
  // The other kernels count in 32 bits, and up to a tile past the end.
  const int64_t margin = 1 << 16;
  if ((plan->batch | (plan->m + margin) | (plan->n + margin) | (plan->k + margin) |
       plan->a.leading | plan->b.leading | plan->c.leading) > INT32_MAX)
    return estimate_turned(&GENERAL, plan, gpu).choice;
  if (gpu->capability < 80) return whole(KERNEL_CUBLAS, plan);
  if (plan->dtype == DTYPE_FLOAT64) return general_or_cublas(plan, gpu);
  return plan->dtype == DTYPE_FLOAT32 ? choose_float32(plan, gpu) : choose_16_bit(plan, gpu);
}

const char *matmul_kernel_name(MatmulKernel kernel) {
  static const char *const names[] = {
      [KERNEL_CUBLAS] = "cublas",   [KERNEL_SPLIT] = "split",   [KERNEL_ALIGNED] = "aligned",
      [KERNEL_DIRECT] = "direct",   [KERNEL_WIDE] = "wide",     [KERNEL_THIN] = "thin",
      [KERNEL_TF32] = "tf32",       [KERNEL_SLICED] = "sliced", [KERNEL_TILED] = "tiled",
      [KERNEL_GENERAL] = "general", [KERNEL_GEMV] = "gemv",     [KERNEL_LEAN] = "lean"};
  return names[kernel];
}
