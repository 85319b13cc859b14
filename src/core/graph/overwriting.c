// Which steps can write their result over an operand. That saves its space, and the result's lines
// are in the cache already.
#include <string.h>

#include "core/graph/passes.h"
#include "core/plans/cross_entropy.h"
#include "core/plans/fused.h"

// An operand of elementwise work.
typedef struct {
  const void *data;
  size_t element_size;
  const int64_t *stride;
} Operand;

static int list_operands(const Sequence *sequence, const Step *step, Operand *operands, int *rank) {
  int count = 0;
  const Walk *walk = step_walk(sequence, step);
  if (walk) {
    *rank = walk->rank;
    for (; count < MAX_OPERANDS; count++)
      operands[count] =
          (Operand){walk->data[count], dtype_size(step_operand_dtype(sequence, step, count)),
                    walk->stride[count]};
  } else if (STEP_IS(sequence, step, fused)) {
    const FusedPlan *plan = (const FusedPlan *)step->plan;
    *rank = plan->rank;
    for (const FusedOperand *next = plan->operands; count < plan->operand_count; next++)
      operands[count++] = (Operand){next->data, dtype_size(next->dtype), next->stride};
  }
  return count;
}

bool can_overwrite(const Sequence *sequence, const Step *step, int result, int operand) {
  const void *starts[] = {sequence->blocks[result].memory->data,
                          sequence->blocks[operand].memory->data};
  if (STEP_IS(sequence, step, cross_entropy)) {
    const CrossEntropyPlan *plan = (const CrossEntropyPlan *)step->plan;
    return plan->gradient && plan->result == starts[0] && plan->logits == starts[1] &&
           step_block_at(sequence, step, plan->weight) != operand &&
           step_block_at(sequence, step, plan->gradient) != operand;
  }
  EACH_USE(use, step) if (use->block == operand && use->writes) return false;
  // All views of the two blocks must be the very same elements.
  Operand operands[FUSED_OPERANDS];
  const Operand *first = NULL;
  int rank = 0,
      count = STEP_IS(sequence, step, copy) ? 0 : list_operands(sequence, step, operands, &rank);
  for (const Operand *next = operands; next < operands + count; next++) {
    int block = step_block_at(sequence, step, next->data);
    if (block != result && block != operand) continue;
    if (!first) first = next;
    if (next->data != starts[block == operand] || next->element_size != first->element_size ||
        memcmp(next->stride, first->stride, rank * sizeof *next->stride) != 0)
      return false;
  }
  return first != NULL;
}
