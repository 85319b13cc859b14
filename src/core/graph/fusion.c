// Each elementwise step is joined with the earlier ones that share its tensors: they move down to
// it if nothing in between needs them, or else it moves up to one of them.
#include "core/base/cleanup.h"
#include "core/graph/fused_program.h"
#include "core/graph/passes.h"
#include "core/graph/placeholders.h"

typedef struct {
  Sequence *sequence;
  Latest *so_far, *in_all; // positions
  int current;
} Fusion;

// A large transposed operand needs the tiles of the plain kernels.
static bool is_transposed(const Walk *walk) {
  enum { CACHED_ELEMENTS = 1 << 16 };
  int last = walk->rank - 1;
  for (int i = 1; i < MAX_OPERANDS && walk->count > CACHED_ELEMENTS; i++)
    for (int d = 0; d < last; d++)
      if (walk->stride[i][d] && llabs(walk->stride[i][d]) < llabs(walk->stride[i][last]))
        return true;
  return false;
}

static bool is_fusible(const Sequence *sequence, const Step *step) {
  if (!step) return false;
  const Walk *walk = step_walk(sequence, step);
  return walk ? !step->fault && !is_transposed(walk) : STEP_IS(sequence, step, fused);
}

// Adds a recorded step, or a fused one's parts.
static bool list_parts(Step *step, Step **parts, int *count) {
  for (Step *part = step->parts ? step->parts : step; part; part = part->next_part) {
    if (*count == MOST_FUSED) return false;
    parts[(*count)++] = part;
  }
  return true;
}

// Whether a step after `position` may read what the part writes, or the user may.
static bool is_seen(const Fusion *fusion, const Step *part, int position) {
  const Sequence *sequence = fusion->sequence;
  int block = step_block_at(sequence, part, step_walk(sequence, part)->data[0]);
  return is_seen_later(sequence, fusion->so_far, fusion->in_all, block, position, fusion->current);
}

// Puts at `position` one step for the earlier one and the current one, if they can be joined.
static Status join(Fusion *fusion, int earlier, int position) {
  Sequence *sequence = fusion->sequence;
  Step *pair[] = {sequence->steps[earlier], sequence->steps[fusion->current]}, *steps[MOST_FUSED];
  int count = 0;
  if (!list_parts(pair[0], steps, &count) || !list_parts(pair[1], steps, &count)) return STATUS_OK;
  ProgramPart parts[MOST_FUSED];
  for (int i = 0; i < count; i++)
    parts[i] = (ProgramPart){steps[i], is_seen(fusion, steps[i], position)};
  FusedPlan plan;
  if (!program_build(&plan, sequence, parts, count)) return STATUS_OK;

  Step *fused = step_join(sequence->place->backend->fused, &plan, sizeof plan, pair[0], pair[1]);
  if (!fused) return NO_HOST_MEMORY();
  sequence->steps[earlier] = sequence->steps[fusion->current] = NULL;
  sequence->steps[position] = fused;
  return STATUS_OK;
}

// The latest step before `limit` that last wrote or used one of these blocks. Joining a distant
// step that only reads the same input would keep one of the results for long.
static int neighbour_before(const Fusion *fusion, const Use *uses, int count, int limit) {
  enum { FARTHEST_READER = 6 };
  int found = NOWHERE;
  for (const Use *use = uses; use < uses + count; use++) {
    const Latest *latest = &fusion->so_far[use->block];
    if (use->block < FIRST_MEMORY_BLOCK) continue;
    if (latest->written < limit && latest->written > found) found = latest->written;
    if (latest->used < limit && latest->used > found &&
        fusion->current - latest->used <= FARTHEST_READER)
      found = latest->used;
  }
  return found;
}

static Status fuse_current(Fusion *fusion, int *position) {
  Step **steps = fusion->sequence->steps;
  int current = fusion->current;
  const Step *recorded = steps[current];
  for (int at = current;
       (at = neighbour_before(fusion, recorded->uses, recorded->use_count, at)) != NOWHERE;)
    if (is_fusible(fusion->sequence, steps[at]) && latest_conflict(fusion->so_far, steps[at]) <= at)
      TRY(join(fusion, at, current));

  int earliest = latest_conflict(fusion->so_far, steps[current]);
  for (int at = current; steps[current];) {
    at = neighbour_before(fusion, recorded->uses, recorded->use_count, at);
    if (at == NOWHERE || at < earliest) break;
    if (is_fusible(fusion->sequence, steps[at])) TRY(join(fusion, at, at));
    if (!steps[current]) *position = at;
  }
  return STATUS_OK;
}

// Appends the fused step, or its parts if the backend declines it or has no compiler.
static Status append_prepared(Sequence *sequence, Step *step) {
  if (!STEP_IS(sequence, step, fused)) return sequence_append(sequence, step);
  const Operation *operation = step->operation;
  Status status = operation->prepare
                      ? operation->prepare(sequence->place->device, step->plan, &step->preparation)
                      : STATUS_OK;
  if (status == STATUS_OK) {
    placeholders_prune_uses(sequence, step);
    return sequence_append(sequence, step);
  }
  if (status == STATUS_UNAVAILABLE)
    sequence->unfused_because = format_text("%.190s", failure_message());
  if (status == STATUS_DECLINED || status == STATUS_UNAVAILABLE) status = STATUS_OK;
  for (Step *part; status == STATUS_OK && (part = step->parts);) {
    step->parts = part->next_part;
    part->next_part = NULL;
    status = sequence_append(sequence, part);
  }
  step_destroy(step);
  return status;
}

Status fuse_elementwise(Sequence *sequence) {
  FREED Latest *so_far = latest_create(sequence);
  FREED Latest *in_all = latest_of_all(sequence);
  if (!so_far || !in_all) return NO_HOST_MEMORY();
  for (int i = 0; i < sequence->step_count; i++) {
    int position = i;
    if (is_fusible(sequence, sequence->steps[i]))
      TRY(fuse_current(&(Fusion){sequence, so_far, in_all, i}, &position));
    latest_note(so_far, sequence->steps[position], position);
  }
  return sequence_rewrite(sequence, append_prepared);
}
