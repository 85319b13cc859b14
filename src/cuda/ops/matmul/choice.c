// The times here, in microseconds, were measured on an H100 and an H200.
#include "cuda/ops/matmul/choice.h"

#include <float.h>
#include <math.h>

#include "cuda/ops/matmul/estimates.h"

// A product that takes no longer than this is bound by its launch.
#define LAUNCH_TIME 6
#define LEAST_SLICED_TIME 4.9
// The host takes at least this long to allocate a result and call cuBLAS.
#define CUBLAS_CALL_TIME 9
// And this long to pack operands and multiply them.
#define TWO_LAUNCHES_TIME 12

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

// The same for many tiles with a short k. cuBLAS is slow to write an unaligned result.
static bool suits_direct(const MatmulPlan *plan, const MatmulResources *gpu) {
  MatmulChoice all = whole(KERNEL_DIRECT, plan);
  double stages = pieces(plan->k, 64), waves = tiles(&all, 64, 64) / gpu->multiprocessors;
  double time = 4.5 + fmax(0.13 * stages, waves * (0.09 + 0.28 * stages));
  return time <= (is_aligned(plan, &plan->c, 16) ? 10.5 : 20) &&
         megabytes(plan, plan->m + plan->n, plan->k) <= 24;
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

// A few rows or columns. Past some tens of megabytes, cuBLAS keeps memory as busy.
static bool choose_gemv(const MatmulPlan *plan, const MatmulResources *gpu, MatmulChoice *choice) {
  const double most_turns = 24;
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
  double most_blocks = (bytes > 16e6 ? 2.2 : 1.5) * gpu->multiprocessors;
  double splits = gpu->runs_sm90_code
                      ? fmin(fmin(turns, MATMUL_LARGEST_CLUSTER), floor(most_blocks / count))
                      : 1;
  int64_t length = splits > 1 ? share_of(plan->k, (int64_t)splits, 512 / size) : plan->k;
  *choice = whole(KERNEL_GEMV, plan);
  choice->tiling = (MatmulTiling){length, 0, few, length < plan->k};
  // Blocks with little to read take longer to start than to run.
  bool are_slight = plan->k * size < 1024 && count > 3 * gpu->multiprocessors;
  bool cublas_is_slow =
      size == 4 && plan->precision == PRECISION_FULL && plan->m > 1 && plan->n > 1;
  double most_bytes = cublas_is_slow          ? INFINITY
                      : is_along && size == 2 ? 80e6
                      : is_along              ? 14e6
                                              : 20e6;
  return bytes <= most_bytes && !are_slight && pieces(length * size, turn) <= most_turns;
}

// A small product costs cuBLAS more to start than to run.
static MatmulChoice general_or_cublas(const MatmulPlan *plan, const MatmulResources *gpu) {
  Estimate general = estimate_turned(KERNEL_GENERAL, plan, gpu);
  // It may also leave all the k of a small float64 result to one block.
  bool is_slight = plan->dtype == DTYPE_FLOAT64 && tiles(&general.choice, 1, 1) <= 64 * 64;
  return gpu->has_fast_float64 && general.time <= (is_slight ? 14 : CUBLAS_CALL_TIME)
             ? general.choice
             : whole(KERNEL_CUBLAS, plan);
}

// Whether the contiguous side of each matrix is a multiple of 16 bytes long.
static bool has_whole_vectors(const MatmulPlan *plan, int64_t m, int64_t n, int64_t k) {
  return ((runs_along_k(plan, 0) ? k : m) | (runs_along_k(plan, 1) ? k : n) | n) % 8 == 0;
}

// Where `aligned` would take much scratch for the sake of one operand.
static bool choose_realigned(const MatmulPlan *plan, MatmulChoice *choice) {
  const double least_bytes = 0x1p27, most_bytes = 0x1.8p26, most_sums = 0x1p23;
  int side = is_aligned(plan, &plan->a, 16);
  int64_t lines = side ? plan->n : plan->m, reuses = side ? plan->m : plan->n;
  double bytes = 2 * (double)lines * (double)plan->k;
  if (plan->batch > 1 || bytes < least_bytes || reuses < 256 || (lines | plan->k) >= 1 << 27 ||
      is_aligned(plan, &plan->b, 16) == side ||
      matrix_alignment(&plan->c, matmul_result_dtype(plan)) < 16)
    return false;
  *choice = whole(KERNEL_REALIGNED, plan);
  bool cuts_k = plan->k > lines && (plan->widens || (double)plan->m * (double)plan->n <= most_sums);
  int64_t *cut = cuts_k ? &choice->tiling.split_length : side ? &choice->n : &choice->m;
  *cut = share_of(*cut, (int64_t)ceil(bytes / most_bytes), 256);
  return *cut >= 1024 && has_whole_vectors(plan, choice->m, choice->n, choice->tiling.split_length);
}

// How many multiply-adds each packed entry takes part in.
static double reuse(const MatmulChoice *panel) {
  return (double)panel->m * (double)panel->n /
         (128 * (pieces(panel->m, 128) + pieces(panel->n, 128)));
}

static bool aligning_pays(const MatmulPlan *plan, const MatmulChoice *panel,
                          const MatmulResources *gpu) {
  if (multiply_adds(plan) >= 0x1p29 && reuse(panel) >= 300 &&
      3 * tiles(panel, 128, 256) >= gpu->multiprocessors)
    return true;
  // cuBLAS is slowest where rows begin at odd elements.
  if (operands_are_aligned(plan, 4) && is_aligned(plan, &plan->c, 4)) return false;
  MatmulChoice all = whole(KERNEL_ALIGNED, plan);
  double strips = (double)plan->batch * (pieces(plan->m, 128) + 2 * pieces(plan->n, 256));
  double waves =
      ceil(2 * fmin(tiles(&all, 256, 256), tiles(&all, 128, 512)) / gpu->multiprocessors);
  double own = 5.1 + 0.039 * strips * pieces(plan->k, 512) +
               waves * (2.6 + 0.63 * pieces(plan->k, MATMUL_PACKED_DEPTH));
  double cublas = (plan->k > 128 ? 10.2 : 6.5) + 19e-9 * multiply_adds(plan) +
                  0.14 * megabytes(plan, plan->m, plan->n) +
                  0.21 * megabytes(plan, plan->m + plan->n, plan->k);
  return 1.15 * fmax(own, TWO_LAUNCHES_TIME) < cublas;
}

// cuBLAS is fast on 16-bit matrices only when every row begins and ends at a multiple of 16 bytes.
static MatmulChoice choose_16_bit(const MatmulPlan *plan, const MatmulResources *gpu) {
  MatmulChoice choice;
  if (gpu->runs_sm90_code && choose_gemv(plan, gpu, &choice)) return choice;
  if (!plan->widens && is_readable_in_place(plan, gpu) &&
      (is_brief(plan, gpu) || suits_direct(plan, gpu) || is_batch_of_tiles(plan, gpu)))
    return whole(KERNEL_DIRECT, plan);
  bool aligned = operands_are_aligned(plan, 16) &&
                 matrix_alignment(&plan->c, matmul_result_dtype(plan)) >= 16 &&
                 has_whole_vectors(plan, plan->m, plan->n, plan->k);
  choice = general_or_cublas(plan, gpu);
  if (!aligned && choice.kernel == KERNEL_CUBLAS && gpu->runs_sm90_code && gpu->has_scratch) {
    MatmulChoice panel;
    if (choose_realigned(plan, &panel)) return panel;
    panel = in_panels(KERNEL_ALIGNED, plan);
    if (panel.kernel == KERNEL_ALIGNED && aligning_pays(plan, &panel, gpu)) return panel;
  }
  // One wave of small tiles gets through a modest k before a second kernel could be started.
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
  if (best.time <= LEAST_SLICED_TIME) return best.choice;
  best = quicker(best, estimate_turned(KERNEL_SLICED, plan, gpu));
  if (best.time <= LAUNCH_TIME) return best.choice;
  best = quicker(best, estimate_turned(KERNEL_TILED, plan, gpu));
  if (best.time <= LAUNCH_TIME) return best.choice;

  int64_t shorter = plan->m < plan->n ? plan->m : plan->n;
  Estimate thin = {.time = INFINITY};
  if (shorter <= MATMUL_THIN_ROWS && plan->batch <= MOST_GRID_LAYERS)
    thin = estimate_turned(KERNEL_THIN, plan, gpu);
  if (gpu->runs_sm90_code) {
    best = quicker(quicker(best, thin),
                   quicker(estimate_wide(plan, gpu), estimate_shallow(plan, gpu)));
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
  // Full precision serves for tf32 too, at which cuBLAS is slow on unaligned operands.
  if (!is_full)
    allowed = fmin(allowed,
                   gpu->runs_sm90_code && !operands_are_aligned(plan, 16) ? 45 : CUBLAS_CALL_TIME);
  return best.time <= allowed ? best.choice : whole(KERNEL_CUBLAS, plan);
}

MatmulChoice matmul_choose(const MatmulPlan *plan, const MatmulResources *gpu) {
  // The other kernels count in 32 bits, and up to a tile past the end.
  const int64_t margin = 1 << 16;
  if ((plan->batch | (plan->m + margin) | (plan->n + margin) | (plan->k + margin) |
       plan->a.leading | plan->b.leading | plan->c.leading) > INT32_MAX)
    return estimate_turned(KERNEL_GENERAL, plan, gpu).choice;
  if (gpu->capability < 80) return whole(KERNEL_CUBLAS, plan);
  if (plan->dtype == DTYPE_FLOAT64) return general_or_cublas(plan, gpu);
  return plan->dtype == DTYPE_FLOAT32 ? choose_float32(plan, gpu) : choose_16_bit(plan, gpu);
}

const char *matmul_kernel_name(MatmulKernel kernel) {
  static const char *const names[] = {
      [KERNEL_CUBLAS] = "cublas",       [KERNEL_SPLIT] = "split",     [KERNEL_ALIGNED] = "aligned",
      [KERNEL_DIRECT] = "direct",       [KERNEL_WIDE] = "wide",       [KERNEL_THIN] = "thin",
      [KERNEL_TF32] = "tf32",           [KERNEL_SLICED] = "sliced",   [KERNEL_TILED] = "tiled",
      [KERNEL_REALIGNED] = "realigned", [KERNEL_SHALLOW] = "shallow", [KERNEL_GENERAL] = "general",
      [KERNEL_GEMV] = "gemv",           [KERNEL_LEAN] = "lean"};
  return names[kernel];
}
