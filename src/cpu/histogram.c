// Histograms on the CPU.
#include "core/plans/histogram.h"

#include <string.h>

#include "cpu/operations.h"
#include "cpu/parallel.h"
#include "cpu/tiles.h"

// What one share of the tiles has found. They lie in the scratch, a cache line apart.
typedef struct {
  Range range;
  int64_t counts[];
} Tally;

typedef struct {
  const HistogramPlan *plan;
  Tiling tiling;
  int64_t shares;
  char *scratch;
  const Binning *binning; // NULL while the range is sought
} Args;

static size_t tally_bytes(const HistogramPlan *plan) {
  return sizeof(Tally) + plan->bins * sizeof(int64_t) + 64;
}

static Tally *tally_of(const Args *args, int64_t share) {
  return (Tally *)(args->scratch + share * tally_bytes(args->plan));
}

static double cost_of(const HistogramPlan *plan) { return 16 * (double)plan->walk.count; }

// A share is worth its own counts only if it has many more elements than that.
static int64_t count_shares(const HistogramPlan *plan) {
  return least(useful_threads(cost_of(plan)), plan->walk.count / plan->bins / 16 + 1);
}

static void widen_range(Tally *tally, Range counted, const double *x, int64_t count) {
  Range range = tally->range;
  for (int64_t i = 0; i < count; i++)
    if (!range_holds(range, x[i]) && range_holds(counted, x[i]))
      range = range_merge(range, (Range){x[i], x[i]});
  tally->range = range;
}

static void count_elements(Tally *tally, Range counted, Binning binning, const double *x,
                           int64_t count) {
  for (int64_t i = 0; i < count; i++)
    if (range_holds(counted, x[i])) tally->counts[bin_of(&binning, x[i])]++;
}

static void tally_shares(const void *context, int64_t first, int64_t end) {
  const Args *args = context;
  const HistogramPlan *plan = args->plan;
  int64_t each = (args->tiling.count - 1) / args->shares + 1,
          last = least(end * each, args->tiling.count);
  Buffer x;
  for (Tile tile = tile_at(&args->tiling, first * each); tile.index < last; tile_advance(&tile)) {
    convert_block(packed(DTYPE_FLOAT64, &x, tile.columns), tile_block(&tile, 0, plan->dtype),
                  tile.rows, tile.columns);
    if (args->binning)
      count_elements(tally_of(args, first), plan->counted, *args->binning, x.float64,
                     tile.rows * tile.columns);
    else
      widen_range(tally_of(args, first), plan->counted, x.float64, tile.rows * tile.columns);
  }
}

static Range find_range(const Args *args) {
  Range range = EMPTY_RANGE;
  for (int64_t share = 0; share < args->shares; share++) tally_of(args, share)->range = range;
  parallel_for(args->shares, cost_of(args->plan), tally_shares, args);
  for (int64_t share = 0; share < args->shares; share++)
    range = range_merge(range, tally_of(args, share)->range);
  return range;
}

static Status prepare(const Device *device, const void *plan, Preparation *preparation) {
  (void)device;
  preparation->scratch_bytes = count_shares(plan) * tally_bytes(plan);
  return STATUS_OK;
}

static Status histogram(const Launch *launch, const void *untyped) {
  const HistogramPlan *plan = untyped;
  Args args = {plan, .shares = count_shares(plan), .scratch = launch->scratch};
  memset(args.scratch, 0, args.shares * tally_bytes(plan));
  tiling_build(&args.tiling, &plan->walk, BUFFER_BYTES / sizeof(double));
  Binning binning =
      binning_for(plan, plan->range.from == plan->range.to ? find_range(&args) : plan->range);
  args.binning = &binning;
  parallel_for(args.shares, cost_of(plan), tally_shares, &args);
  int64_t *counts = tally_of(&args, 0)->counts;
  for (int64_t share = 1; share < args.shares; share++)
    for (int64_t bin = 0; bin < plan->bins; bin++)
      counts[bin] += tally_of(&args, share)->counts[bin];
  for (int64_t bin = 0; bin < plan->bins; bin++) {
    if (holds_count(plan->result_dtype, counts[bin])) continue;
    if (!launch->fault->raised)
      *launch->fault = (Fault){counts[bin], plan->result_dtype, FAULT_COUNT};
    return STATUS_OK;
  }
  convert_elements(plan->result_dtype, plan->result, 1, DTYPE_INT64, counts, 1, plan->bins);
  return STATUS_OK;
}

const Operation cpu_histogram = {histogram, prepare, .may_fault = any_plan};
