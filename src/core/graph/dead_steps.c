#include "core/base/cleanup.h"
#include "core/graph/passes.h"

// The block that the step overwrites whole without reading it, or NOWHERE.
static int replaced_block(const Sequence *sequence, const Step *step) {
  const Walk *walk = step_walk(sequence, step);
  if (!walk || step->fault) return NOWHERE;
  int block = step_block_at(sequence, step, walk->data[0]);
  for (int i = 1; i < MAX_OPERANDS; i++)
    if (walk->data[i] && step_block_at(sequence, step, walk->data[i]) == block) return NOWHERE;
  size_t bytes = walk->count * dtype_size(step_operand_dtype(sequence, step, 0));
  bool covers =
      walk->rank == 1 && walk->stride[0][0] == 1 && bytes == sequence->blocks[block].bytes;
  return covers ? block : NOWHERE;
}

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
    int replaced = replaced_block(sequence, step);
    if (replaced != NOWHERE) needed[replaced] = false;
  }
  sequence_remove_gaps(sequence);
  return STATUS_OK;
}
