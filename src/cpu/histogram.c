#include "core/plans/histogram.h"

#include <string.h>

#include "cpu/convert.h"
#include "cpu/operations.h"
#include "cpu/rows.h"

enum { CHUNK = 512 };

typedef struct {
  const HistogramPlan *plan;
  Binning binning; // at first, only the range so far
  int64_t *counts;
} Tally;

static void widen_range(Tally *tally, const double *x, int count) {
  Range range = tally->binning.range, counted = tally->plan->counted;
  for (int i = 0; i < count; i++)
    if (!range_holds(range, x[i]) && range_holds(counted, x[i]))
      range = range_merge(range, (Range){x[i], x[i]});
  tally->binning.range = range;
}

static void count_chunk(Tally *tally, const double *x, int count) {
  const Binning binning = tally->binning;
  const Range counted = tally->plan->counted;
  for (int i = 0; i < count; i++)
    if (range_holds(counted, x[i])) tally->counts[bin_of(&binning, x[i])]++;
}

static void each_chunk(Tally *tally, void (*visit)(Tally *, const double *, int)) {
  const Walk *walk = &tally->plan->walk;
  Dtype dtype = tally->plan->dtype;
  int64_t length = walk->size[walk->rank - 1], stride = walk->stride[0][walk->rank - 1];
  Row row = {0};
  do {
    for (int64_t start = 0; start < length; start += CHUNK) {
      double x[CHUNK];
      int count = length - start < CHUNK ? (int)(length - start) : CHUNK;
      const char *first =
          (char *)walk->data[0] + (row.offset[0] + start * stride) * dtype_size(dtype);
      convert_elements(DTYPE_FLOAT64, x, 1, dtype, first, stride, count);
      visit(tally, x, count);
    }
  } while (next_row(&row, walk));
}

static Status prepare(const Device *device, const void *plan, Preparation *preparation) {
  (void)device;
  preparation->scratch_bytes = ((const HistogramPlan *)plan)->bins * sizeof(int64_t);
  return STATUS_OK;
}

static Status histogram(const Launch *launch, const void *untyped) {
  const HistogramPlan *plan = untyped;
  Tally tally = {plan, {EMPTY_RANGE}, memset(launch->scratch, 0, plan->bins * sizeof(int64_t))};
  bool finds_range = plan->range.from == plan->range.to;
  if (finds_range) each_chunk(&tally, widen_range);
  tally.binning = binning_for(plan, finds_range ? tally.binning.range : plan->range);
  each_chunk(&tally, count_chunk);
  for (int64_t bin = 0; bin < plan->bins; bin++) {
    if (holds_count(plan->result_dtype, tally.counts[bin])) continue;
    if (!launch->fault->raised)
      *launch->fault = (Fault){tally.counts[bin], plan->result_dtype, FAULT_COUNT};
    return STATUS_OK;
  }
  convert_elements(plan->result_dtype, plan->result, 1, DTYPE_INT64, tally.counts, 1, plan->bins);
  return STATUS_OK;
}

const Operation cpu_histogram = {histogram, prepare, .may_fault = any_plan};
