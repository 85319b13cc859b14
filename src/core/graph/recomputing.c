// A backward pass needs both an activation and its input. Where the activation's gradient reads
// that input anyway, making the activation again costs one write, and halves what is kept.
#include "core/base/cleanup.h"
#include "core/graph/passes.h"
#include "core/graph/placeholders.h"

// In steps: how long a result must lie unused, and how near the other reader must be.
enum { LEAST_IDLE = 8, FARTHEST_READER = 4 };
enum { LEAST_BYTES = 4 << 20 };

static bool is_cheap_to_remake(const Sequence *sequence, const Latest *in_all, int block_count,
                               int block, int position) {
  int made_at = in_all[block].written;
  if (!sequence->blocks[block].temporary || sequence->blocks[block].bytes < LEAST_BYTES ||
      made_at == NOWHERE || made_at >= position)
    return false;
  const Step *maker = sequence->steps[made_at];
  if (step_replaced_block(sequence, maker) != block) return false;
  bool has_input = false;
  EACH_USE(use, maker) {
    if (use->block == block || use->block == BLOCK_EVERYTHING) continue;
    if (use->block >= block_count) return false; // itself made again
    const Latest *input = &in_all[use->block];
    const Walk *reader = step_walk(sequence, sequence->steps[input->used]);
    if (use->block == BLOCK_EXPOSED || input->written > made_at ||
        abs(input->used - position) > FARTHEST_READER || !reader ||
        reader->count != step_walk(sequence, maker)->count)
      return false;
    has_input = true;
  }
  return has_input;
}

// Until the pass ends, a step's `next_part` is the one to put before it.
static Status remake(Sequence *sequence, const Step *maker, int block, Step *reader, int *fresh) {
  OWNED_MEMORY memory = NULL;
  TRY(sequence_reserve(sequence, sequence->blocks[block].bytes, &memory, fresh));
  sequence->blocks[*fresh].temporary = true;
  reader->next_part = step_copy(maker);
  if (!reader->next_part) return NO_HOST_MEMORY();
  placeholders_rename(sequence, reader->next_part, block, *fresh);
  return STATUS_OK;
}

static Status append_remade(Sequence *sequence, Step *step) {
  Step *remade = step->next_part;
  step->next_part = NULL;
  Status status = remade ? sequence_append(sequence, remade) : STATUS_OK;
  if (status == STATUS_OK) return sequence_append(sequence, step);
  step_destroy(step);
  return status;
}

typedef struct {
  int last_used;
  int remade_as; // a block, or NOWHERE
} History;

Status recompute_activations(Sequence *sequence) {
  int block_count = sequence->block_count;
  FREED Latest *in_all = latest_of_all(sequence);
  FREED History *histories = malloc(block_count * sizeof *histories);
  if (!in_all || !histories) return NO_HOST_MEMORY();
  for (int i = 0; i < block_count; i++) histories[i] = (History){NOWHERE, NOWHERE};
  Status status = STATUS_OK;
  for (int i = 0; status == STATUS_OK && i < sequence->step_count; i++) {
    Step *step = sequence->steps[i];
    EACH_USE(use, step) {
      int block = use->block;
      if (block >= block_count) continue;
      History *history = &histories[block];
      if (history->remade_as == NOWHERE && !step->next_part && status == STATUS_OK &&
          i - history->last_used >= LEAST_IDLE &&
          is_cheap_to_remake(sequence, in_all, block_count, block, i))
        status = remake(sequence, sequence->steps[in_all[block].written], block, step,
                        &history->remade_as);
      history->last_used = i;
      if (history->remade_as != NOWHERE)
        placeholders_rename(sequence, step, block, history->remade_as);
    }
  }
  Status rewritten = sequence_rewrite(sequence, append_remade);
  return status == STATUS_OK ? rewritten : status;
}
