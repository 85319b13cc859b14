// The mode of each sorted line, on the CPU.
#include "core/plans/mode.h"

#include "cpu/bundles.h"
#include "cpu/operations.h"
#include "cpu/parallel.h"

static void find_mode(const ModePlan *plan, const int64_t *offset) {
  int64_t longest = 0, end = 0;
  for (int64_t position = 0; position < plan->lines.length; position++) {
    int64_t length = run_ending_at(&plan->sorted, offset[LINE_INPUT], position, longest);
    if (length == 0) continue;
    longest = length;
    end = position;
  }
  write_mode(plan, offset, end);
}

static void find_modes(const void *context, int64_t first, int64_t end) {
  const ModePlan *plan = context;
  const Walk *starts = &plan->lines.starts;
  Bundling one_by_one = {&plan->lines, true, 1, starts->count, starts->size[starts->rank - 1]};
  for (int64_t line = first; line < end; line++) {
    Bundle bundle = bundle_at(&one_by_one, line);
    find_mode(plan, bundle.offset);
  }
}

static Status mode(const Launch *launch, const void *untyped) {
  (void)launch;
  const Lines *lines = &((const ModePlan *)untyped)->lines;
  parallel_for(lines->starts.count, 16 * (double)lines->starts.count * (double)lines->length,
               find_modes, untyped);
  return STATUS_OK;
}

const Operation cpu_mode = {mode};
