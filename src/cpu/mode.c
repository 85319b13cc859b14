#include "core/plans/mode.h"

#include "cpu/operations.h"
#include "cpu/rows.h"

static void find_mode(const ModePlan *plan, const int64_t *offset) {
  int64_t longest = 0, end = 0;
  for (int64_t position = 0; position < plan->lines.length; position++) {
    int64_t length = run_ending_at(plan, offset[LINE_INPUT], position, longest);
    if (length == 0) continue;
    longest = length;
    end = position;
  }
  write_mode(plan, offset, end);
}

static Status mode(const Launch *launch, const void *untyped) {
  (void)launch;
  const ModePlan *plan = untyped;
  const Walk *walk = &plan->lines.starts;
  int last = walk->rank - 1;
  Row row = {0};
  do {
    for (int64_t line = 0, offset[LINE_OPERANDS]; line < walk->size[last]; line++) {
      for (int i = 0; i < LINE_OPERANDS; i++)
        offset[i] = row.offset[i] + line * walk->stride[i][last];
      find_mode(plan, offset);
    }
  } while (next_row(&row, walk));
  return STATUS_OK;
}

const Operation cpu_mode = {mode};
