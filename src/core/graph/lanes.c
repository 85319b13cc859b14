#include "core/base/cleanup.h"
#include "core/graph/passes.h"
#include "core/plans/matmul.h"

// Small tensors travel in a bucket, so the copies to and from it go with the collective.
static bool is_packing(const Sequence *sequence, const Step *step, const bool *is_shared) {
  bool copies = STEP_IS(sequence, step, batched_copy) ||
                (STEP_IS(sequence, step, copy) &&
                 step_operand_dtype(sequence, step, 0) == step_operand_dtype(sequence, step, 1));
  bool touches = false;
  EACH_USE(use, step) touches |= is_shared[use->block];
  return copies && touches;
}

static Status mark_collectives(Sequence *sequence) {
  FREED bool *is_shared = calloc(sequence->block_count, sizeof *is_shared);
  if (!is_shared) return NO_HOST_MEMORY();
  for (int i = 0; i < sequence->step_count; i++) {
    Step *step = sequence->steps[i];
    if (!step_is_collective(sequence, step)) continue;
    step->lane = COLLECTIVE_LANE;
    EACH_USE(use, step) is_shared[use->block] = sequence->blocks[use->block].temporary;
  }
  for (int i = 0; i < sequence->step_count; i++)
    if (is_packing(sequence, sequence->steps[i], is_shared))
      sequence->steps[i]->lane = COLLECTIVE_LANE;
  return STATUS_OK;
}

typedef struct {
  Step *step;
  int follows, position;
} Placement;

static int compare_placements(const void *first, const void *second) {
  const Placement *a = first, *b = second;
  return a->follows != b->follows ? a->follows - b->follows : a->position - b->position;
}

// Each moves up to the last step that it needs, and keeps its order with the others, which must be
// the same in every rank.
static Status hoist_collectives(Sequence *sequence) {
  FREED Placement *order = malloc(sequence->step_count * sizeof *order);
  FREED Latest *latest = latest_create(sequence);
  if (!order || !latest) return NO_HOST_MEMORY();
  for (int i = 0, earliest = NOWHERE; i < sequence->step_count; i++) {
    Step *step = sequence->steps[i];
    int follows = i;
    if (step->lane == COLLECTIVE_LANE) {
      follows = latest_conflict(latest, step);
      earliest = follows = follows > earliest ? follows : earliest;
    }
    latest_note(latest, step, follows);
    order[i] = (Placement){step, follows, i};
  }
  qsort(order, sequence->step_count, sizeof *order, compare_placements);
  for (int i = 0; i < sequence->step_count; i++) sequence->steps[i] = order[i].step;
  return STATUS_OK;
}

// Whether it leaves much of a GPU idle. Other kinds of work may share a library's handle.
static bool is_small(const Sequence *sequence, const Step *step) {
  const double most_bytes = 16 << 20, most_multiplications = 1 << 29;
  if (STEP_IS(sequence, step, matmul)) {
    const MatmulPlan *plan = (const MatmulPlan *)step->plan;
    if ((double)(plan->batch * plan->m * plan->n) * (double)plan->k > most_multiplications)
      return false;
  } else if (!step_walk(sequence, step) && !STEP_IS(sequence, step, fused) &&
             !STEP_IS(sequence, step, reduce) && !STEP_IS(sequence, step, generate)) {
    return false;
  }
  double bytes = 0;
  EACH_USE(use, step) bytes += (double)sequence->blocks[use->block].bytes;
  return bytes <= most_bytes;
}

// Adds to each step's `path` the number of steps in the longest chain that it waits for, or with a
// direction of -1, that waits for it.
static Status add_chains(const Sequence *sequence, int direction, int *path) {
  FREED Latest *latest = latest_create(sequence);
  if (!latest) return NO_HOST_MEMORY();
  for (int i = direction > 0 ? 0 : sequence->step_count - 1; i >= 0 && i < sequence->step_count;
       i += direction) {
    int chain = latest_conflict(latest, sequence->steps[i]) + 1;
    latest_note(latest, sequence->steps[i], chain);
    path[i] += chain;
  }
  return STATUS_OK;
}

// A weight's gradient, for one, is needed only by the optimizer, long after it can be made.
static Status branch_small_steps(Sequence *sequence) {
  enum { LEAST_SLACK = 4 }; // in steps; a wait between lanes costs about one
  FREED int *path = calloc(sequence->step_count, sizeof *path);
  FREED Latest *latest = latest_create(sequence);
  if (!path || !latest) return NO_HOST_MEMORY();
  TRY(add_chains(sequence, 1, path));
  TRY(add_chains(sequence, -1, path));
  int longest = 0;
  for (int i = 0; i < sequence->step_count; i++) longest = path[i] > longest ? path[i] : longest;

  Clock last = clock_start();
  for (int i = 0; i < sequence->step_count; i++) {
    Step *step = sequence->steps[i];
    if (step->lane == MAIN_LANE && longest - path[i] >= LEAST_SLACK && is_small(sequence, step)) {
      // It goes on from the step that it needs, or else takes the lane that has rested longest.
      int needed = latest_conflict(latest, step);
      step->lane = FIRST_SIDE_LANE;
      for (int lane = FIRST_SIDE_LANE; lane < COLLECTIVE_LANE; lane++)
        if (last.on[lane] < last.on[step->lane]) step->lane = lane;
      for (int lane = FIRST_SIDE_LANE; lane < COLLECTIVE_LANE; lane++)
        if (last.on[lane] == needed && needed != NOWHERE) step->lane = lane;
    }
    last.on[step->lane] = i;
    latest_note(latest, step, i);
  }
  return STATUS_OK;
}

Status assign_lanes(Sequence *sequence) {
  if (sequence->place->backend->is_host || sequence->step_count == 0) return STATUS_OK;
  TRY(mark_collectives(sequence));
  TRY(hoist_collectives(sequence));
  // Steps that run side by side cannot share memory, which may cost more than they gain.
  enum { ALWAYS_SPARE = 8 << 20 };
  size_t straight = 0, branched = 0;
  TRY(plan_arena(sequence, &straight));
  TRY(branch_small_steps(sequence));
  TRY(plan_arena(sequence, &branched));
  if (branched <= straight + straight / 8 + ALWAYS_SPARE) return STATUS_OK;
  for (int i = 0; i < sequence->step_count; i++)
    if (sequence->steps[i]->lane != COLLECTIVE_LANE) sequence->steps[i]->lane = MAIN_LANE;
  return STATUS_OK;
}
