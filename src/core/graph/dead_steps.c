#include "core/base/cleanup.h"
#include "core/graph/passes.h"

Status drop_dead_steps(Sequence *sequence) {
  FREED bool *needed = malloc(sequence->block_count * sizeof *needed);
  if (!needed) return NO_HOST_MEMORY();
  for (int i = 0; i < sequence->block_count; i++) needed[i] = !sequence->blocks[i].temporary;

  for (int i = sequence->step_count - 1; i >= 0; i--) {
    Step *step = sequence->steps[i];
    bool is_seen = false;
    EACH_USE(use, step) is_seen |= use->writes && needed[use->block];
    if (!is_seen) {
      step_destroy(step);
      sequence->steps[i] = NULL;
      continue;
    }
    EACH_USE(use, step) needed[use->block] = true;
    int replaced = step_replaced_block(sequence, step);
    if (replaced != NOWHERE) needed[replaced] = false;
  }
  sequence_remove_gaps(sequence);
  return STATUS_OK;
}
