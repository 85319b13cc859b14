// The times here, in microseconds, were fitted on an H200.
#include "cuda/ops/matmul/choice.h"

#include <math.h>

// Packed operands may take this much scratch.
#define PACKING_LIMIT 0x1p31
#define LAUNCH_TIME 4.5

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
  return (MatmulChoice){kernel, plan->batch, plan->m, plan->n, plan->k};
}

static int64_t share_of(int64_t size, int64_t shares, int64_t multiple) {
  return (int64_t)pieces(size, shares * multiple) * multiple;
}

// A kernel with one block to a multiprocessor works through its tiles in waves.
typedef struct {
  int64_t rows, columns;
  double per_tile, per_step; // of k
} Speed;

static const Speed SPEEDS[] = {
    [KERNEL_SPLIT] = {128, 128, 4, 0.018},
    [KERNEL_SLICED] = {16, 32, 2.3, 0.0047},
    [KERNEL_TILED] = {32, 64, 3.2, 0.0127},
    [KERNEL_GENERAL] = {16, 32, 2, 0.02},
};

static inline double waves(const MatmulChoice *choice, int64_t k, MatmulResources gpu) {
  const Speed *speed = &SPEEDS[choice->kernel];
  double blocks = tiles(choice, speed->rows, speed->columns) * pieces(k, choice->section_length);
  return blocks <= gpu.multiprocessors ? 1 : ceil(blocks / gpu.multiprocessors);
}

static inline double duration(const MatmulChoice *choice, int64_t k, MatmulResources gpu) {
  const Speed *speed = &SPEEDS[choice->kernel];
  double time =
      waves(choice, k, gpu) * (speed->per_tile + speed->per_step * (double)choice->section_length);
  if (choice->section_length == k) return time;
  // Adding the sections is one more launch, and a pass over their sums.
  return time + LAUNCH_TIME + tiles(choice, 1, 1) * pieces(k, choice->section_length) * 3e-6;
}

// Cuts k into as many sections as is quickest, up to four waves' worth.
static MatmulChoice with_sections(MatmulChoice best, int64_t k, MatmulResources gpu) {
  if (!gpu.has_scratch || k <= 512) return best;
  MatmulChoice trial = best;
  double least = duration(&best, k, gpu);
  for (int64_t count = 2; count * 256 <= k; count += 1 + count / 8) {
    trial.section_length = share_of(k, count, 128);
    if (waves(&trial, k, gpu) > 4) break;
    double time = duration(&trial, k, gpu);
    if (time < 0.95 * least) best = trial, least = time;
  }
  return best;
}

// How many multiply-adds each packed entry takes part in.
static double reuse(const MatmulChoice *panel) {
  return (double)panel->m * (double)panel->n /
         (128 * (pieces(panel->m, 128) + pieces(panel->n, 128)));
}

static MatmulChoice in_panels(MatmulKernel kernel, const MatmulPlan *plan) {
  double line_bytes = (kernel == KERNEL_SPLIT ? 6 : 2) * ((double)plan->k + 64);
  MatmulChoice panel = whole(kernel, plan);
  while ((double)panel.batch * (double)(panel.m + panel.n + 384) * line_bytes > PACKING_LIMIT) {
    int64_t *longer = panel.m > panel.n ? &panel.m : &panel.n;
    if (panel.batch > 1)
      panel.batch = share_of(panel.batch, 2, 1);
    else if (*longer > 256)
      *longer = share_of(*longer, 2, 256);
    else
      break; // too little reuse by now for packing to be chosen
  }
  return panel;
}

static bool operands_are_aligned(const MatmulPlan *plan, uint32_t bytes) {
  return matrix_alignment(&plan->a, plan->dtype) >= bytes &&
         matrix_alignment(&plan->b, plan->dtype) >= bytes;
}

static bool is_readable_in_place(const MatmulPlan *plan, MatmulResources gpu) {
  return gpu.runs_hopper_code && operands_are_aligned(plan, 16);
}

// Whether a few small tiles are done sooner than the host can call cuBLAS. Rows that straddle cache
// lines take twice as long to read.
static bool is_brief(const MatmulPlan *plan, MatmulResources gpu) {
  MatmulChoice all = whole(KERNEL_DIRECT, plan);
  int most_waves = operands_are_aligned(plan, 128) ? 2 : 1;
  return plan->k <= 1100 && tiles(&all, 64, 64) <= most_waves * gpu.multiprocessors &&
         plan->batch * (plan->m + plan->n) * plan->k * dtype_size(plan->dtype) <= 12 << 20;
}

// Matrices of one well-filled tile each, until there are so many that memory bounds cuBLAS too.
static bool is_batch_of_tiles(const MatmulPlan *plan, MatmulResources gpu) {
  return plan->m >= 32 && plan->m <= 64 && plan->n >= 32 && plan->n <= 64 && plan->k <= 64 &&
         plan->batch <= 32 * (int64_t)gpu.multiprocessors;
}

// One full wave of large tiles gains from its early start, until k is long.
static bool is_one_full_wave(const MatmulPlan *plan, MatmulResources gpu) {
  MatmulChoice all = whole(KERNEL_PAIRED, plan);
  return plan->k <= 4096 && 2 * tiles(&all, 256, 256) <= gpu.multiprocessors &&
         tiles(&all, 1, 1) > 0.9 * 128 * 256 * gpu.multiprocessors;
}

// Vectors and the smallest products are quicker at full precision.
static bool suits_tf32(const MatmulPlan *plan, MatmulResources gpu) {
  MatmulChoice all = whole(KERNEL_TF32, plan);
  bool runs_along_k = !plan->a.transposed || plan->b.transposed;
  return plan->m > 1 && plan->n > 1 && multiply_adds(plan) > 0x1p24 &&
         is_readable_in_place(plan, gpu) && runs_along_k && is_brief(plan, gpu) &&
         2 * tiles(&all, 128, 128) <= gpu.multiprocessors;
}

// cuBLAS is fast on 16-bit matrices only when every row is aligned to 16 bytes.
static MatmulChoice choose_16_bit(const MatmulPlan *plan, MatmulResources gpu) {
  if (is_readable_in_place(plan, gpu)) {
    if (is_brief(plan, gpu) || is_batch_of_tiles(plan, gpu)) return whole(KERNEL_DIRECT, plan);
    if (is_one_full_wave(plan, gpu)) return whole(KERNEL_PAIRED, plan);
  }
  bool aligned = operands_are_aligned(plan, 16) && matrix_alignment(&plan->c, plan->dtype) >= 16;
  if (!aligned && gpu.runs_hopper_code && gpu.has_scratch && multiply_adds(plan) >= 0x1p29) {
    MatmulChoice panel = in_panels(KERNEL_ALIGNED, plan);
    if (reuse(&panel) >= 300 && 3 * tiles(&panel, 128, 256) >= gpu.multiprocessors) return panel;
  }
  // One wave of small tiles gets through a modest k before a second kernel could be started.
  MatmulChoice choice = whole(KERNEL_CUBLAS, plan);
  choice.avoids_workspace = aligned && gpu.capability == 90 && plan->m > 1 && plan->n > 1 &&
                            plan->k <= 5000 && tiles(&choice, 1, 1) <= 2048.0 * gpu.multiprocessors;
  return choice;
}

static MatmulChoice choose_float32(const MatmulPlan *plan, MatmulResources gpu) {
  bool is_full = plan->precision == PRECISION_FULL, is_tuned = is_full && gpu.capability == 90;
  // Only where packing is a small share of the work. Some data is then summed in float64.
  if (is_full && gpu.runs_hopper_code && gpu.has_fast_float64 && gpu.has_scratch &&
      plan->k >= 128 && multiply_adds(plan) >= 0x1p30) {
    MatmulChoice panel = in_panels(KERNEL_SPLIT, plan);
    if (reuse(&panel) >= fmax(240, 4e11 / multiply_adds(plan)))
      return with_sections(panel, plan->k, gpu);
  }

  if (!is_full && suits_tf32(plan, gpu)) return whole(KERNEL_TF32, plan);

  // Our other kernels sum in float64.
  bool is_small = multiply_adds(plan) < 0x1p28, is_narrow = plan->m <= 16 || plan->n <= 16;
  if (!gpu.has_fast_float64 || !(is_small || is_narrow)) return whole(KERNEL_CUBLAS, plan);

  // Small products cost cuBLAS more to start than to run, and a short script the time to load it.
  MatmulChoice sliced = with_sections(whole(KERNEL_SLICED, plan), plan->k, gpu);
  if (duration(&sliced, plan->k, gpu) <= LAUNCH_TIME) return sliced;
  MatmulChoice tiled = with_sections(whole(KERNEL_TILED, plan), plan->k, gpu);
  MatmulChoice own =
      duration(&sliced, plan->k, gpu) <= duration(&tiled, plan->k, gpu) ? sliced : tiled;
  bool is_vector = plan->m == 1 || plan->n == 1;
  double allowed = !is_tuned ? LAUNCH_TIME : is_vector || waves(&own, plan->k, gpu) > 1 ? 9 : 14;
  if (duration(&own, plan->k, gpu) <= allowed) return own;

  // Thin ones are bound by memory, which cuBLAS keeps busy only for a vector or very long rows.
  bool is_thin =
      plan->n <= 16 || (plan->m <= 16 && tiles(&sliced, 16, 32) <= 2 * gpu.multiprocessors);
  if (is_tuned && is_thin && !is_vector && plan->k >= 1024) return sliced;
  return whole(KERNEL_CUBLAS, plan);
}

MatmulChoice matmul_choose(const MatmulPlan *plan, MatmulResources gpu) {
  if ((plan->batch | plan->m | plan->n | plan->k | plan->a.leading | plan->b.leading |
       plan->c.leading) > INT32_MAX)
    return with_sections(whole(KERNEL_GENERAL, plan), plan->k, gpu);
  if (plan->dtype == DTYPE_FLOAT64 || gpu.capability < 80) return whole(KERNEL_CUBLAS, plan);
  return plan->dtype == DTYPE_FLOAT32 ? choose_float32(plan, gpu) : choose_16_bit(plan, gpu);
}

const char *matmul_kernel_name(MatmulKernel kernel) {
  static const char *const names[] = {
      [KERNEL_CUBLAS] = "cublas", [KERNEL_SPLIT] = "split",   [KERNEL_ALIGNED] = "aligned",
      [KERNEL_DIRECT] = "direct", [KERNEL_PAIRED] = "paired", [KERNEL_TF32] = "tf32",
      [KERNEL_SLICED] = "sliced", [KERNEL_TILED] = "tiled",   [KERNEL_GENERAL] = "general"};
  return names[kernel];
}
