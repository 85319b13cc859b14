// Running sums and products. Each line is accumulated in order, by one thread.
#include "core/plans/scan.h"

#include "cpu/bundles.h"
#include "cpu/operations.h"
#include "cpu/parallel.h"
#include "cpu/tiles.h"
#include "cpu/vectors.h"

enum { SHORTEST_ALONE = 32, FEWEST_ABREAST = 8 };

// For each line, the total of its strips so far.
typedef union {
  double sum[MOST_LANES];
  Scaled product[MOST_LANES];
  int64_t integer[MOST_LANES];
} Carries;

typedef struct {
  const ScanPlan *plan;
  Bundling bundling;
} Args;

static inline double multiply(Scaled *product, double x) {
  *product = scaled_merge(*product, (Scaled){x});
  return scaled_value(*product);
}

// Gives for each element x its `step`, which updates the `carry` of its line.
#define SCAN(Carry, carries, Element, step)                                   \
  const Element *in = from;                                                   \
  Element *out = to;                                                          \
  if (lines == 1) {                                                           \
    Carry carry = (carries)[0];                                               \
    for (int i = 0; i < count; i++) {                                         \
      const Element x = in[i];                                                \
      out[i] = (step);                                                        \
    }                                                                         \
    (carries)[0] = carry;                                                     \
  } else {                                                                    \
    for (int row = 0; row < count; row += lines, in += lines, out += lines) { \
      SIMD for (int lane = 0; lane < lines; lane++) {                         \
        const Element x = in[lane];                                           \
        Carry carry = (carries)[lane];                                        \
        out[lane] = (step);                                                   \
        (carries)[lane] = carry;                                              \
      }                                                                       \
    }                                                                         \
  }

VECTORIZED(scan_strip,
           (const ScanPlan *plan, Carries *carries, void *to, const void *from, int count,
            int lines),
           (plan, carries, to, from, count, lines)) {
  bool is_real = dtype_is_float(plan->dtype), sums = plan->fold == FOLD_SUM;
  if (is_real && sums) {
    SCAN(double, carries->sum, double, carry += x)
  } else if (is_real) {
    SCAN(Scaled, carries->product, double, multiply(&carry, x))
  } else if (sums) {
    SCAN(int64_t, carries->integer, int64_t, carry += x)
  } else {
    SCAN(int64_t, carries->integer, int64_t, carry *= x)
  }
}

static void scan_bundle(const ScanPlan *plan, const Bundle *bundle) {
  bool is_real = dtype_is_float(plan->dtype);
  Carries carries;
  for (int i = 0; i < bundle->lanes; i++) {
    if (is_real && plan->fold == FOLD_PRODUCT)
      carries.product[i] = (Scaled){1};
    else
      carries.integer[i] = plan->fold == FOLD_PRODUCT; // 0 has the same bits as a double
  }
  Buffer buffer;
  Dtype wide = is_real ? DTYPE_FLOAT64 : DTYPE_INT64;
  for (Strip strip = {0};
       strip_advance(&strip, bundle, plan->lines.length, BUFFER_BYTES / sizeof(double));) {
    Block input = bundle_block(bundle, LINE_INPUT, plan->dtype, strip.start),
          result = bundle_block(bundle, LINE_RESULT, is_real ? plan->dtype : wide, strip.start);
    if (!strip.alone && strip.rows < plan->lines.length)
      prefetch_share(&(Prefetches){2,
                                   {runs_of(input, strip.rows, strip.lanes),
                                    runs_of(result, strip.rows, strip.lanes)}},
                     1);
    bool loads = input.dtype != wide || !is_packed(&input, strip.rows, strip.lanes),
         stores = result.dtype != wide || !is_packed(&result, strip.rows, strip.lanes);
    if (loads) strip_load(&strip, input, wide, &buffer);
    scan_strip(plan, &carries, stores ? &buffer : result.data, loads ? &buffer : input.data,
               strip.rows * strip.lanes, strip.lanes);
    if (stores) strip_store(&strip, result, wide, &buffer);
  }
}

static void scan_bundles(const void *context, int64_t first, int64_t end) {
  const Args *args = context;
  for (int64_t index = first; index < end; index++) {
    Bundle bundle = bundle_at(&args->bundling, index);
    scan_bundle(args->plan, &bundle);
  }
}

static Status scan(const Launch *launch, const void *untyped) {
  (void)launch;
  const ScanPlan *plan = untyped;
  const Lines *lines = &plan->lines;
  // A line that went alone would be written a cache line for each element.
  bool interleaves =
      lines->starts.stride[LINE_RESULT][lines->starts.rank - 1] < lines->step[LINE_RESULT] &&
      lines->starts.size[lines->starts.rank - 1] >= FEWEST_ABREAST;
  Args args = {plan, bundling_of(lines, interleaves ? INT64_MAX : SHORTEST_ALONE, false)};
  parallel_for(args.bundling.count, 16 * (double)lines->starts.count * (double)lines->length,
               scan_bundles, &args);
  return STATUS_OK;
}

const Operation cpu_scan = {scan};
