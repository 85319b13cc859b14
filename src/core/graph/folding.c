#include "core/graph/folding.h"

#include "core/base/cleanup.h"
#include "core/graph/passes.h"
#include "core/graph/placeholders.h"

const Walk *packed_walk(const Sequence *sequence, const Step *step, int64_t count) {
  const Walk *walk = step_walk(sequence, step);
  if (!walk || walk->rank != 1 || walk->count != count || step->fault) return NULL;
  for (int i = 0; i < MAX_OPERANDS; i++)
    if (walk->data[i] && walk->stride[i][0] != 1) return NULL;
  return walk;
}

bool maps_packed(const Pair *pair, const void *data, Dtype dtype, int64_t count, void **other) {
  const Walk *walk = packed_walk(pair->sequence, pair->second, count);
  if (!walk || !STEP_IS(pair->sequence, pair->second, map)) return false;
  const MapPlan *map = (const MapPlan *)pair->second->plan;
  bool commutes = map->op == MAP_add || map->op == MAP_mul;
  int operand = commutes && walk->data[2] == data ? 2 : 1;
  *other = walk->data[3 - operand];
  return walk->data[operand] == data && map->dtype == dtype && map->scale.real == 1 &&
         (*other || !commutes) && step_block_at(pair->sequence, pair->second, *other) != pair->link;
}

static bool meet_only_in_link(const Pair *pair) {
  EACH_USE(first, pair->first) EACH_USE(second, pair->second) {
    if (first->block == BLOCK_EXPOSED || second->block == BLOCK_EXPOSED) return false;
    if (first->block == second->block && first->block != pair->link &&
        (first->writes || second->writes))
      return false;
  }
  return true;
}

// Joins the step at `*position` with the one that wrote `link`, where either can move to the other.
static Status fold(Sequence *sequence, const Latest *so_far, const Latest *in_all, int link,
                   int *position) {
  int current = *position, earlier = so_far[link].written;
  if (link < FIRST_MEMORY_BLOCK || earlier == NOWHERE) return STATUS_DECLINED;
  Step *first = sequence->steps[earlier], *second = sequence->steps[current];
  if (!step_walk(sequence, first) == !step_walk(sequence, second)) return STATUS_DECLINED;
  Pair pair = {sequence, first, second, link,
               is_seen_later(sequence, so_far, in_all, link, earlier, current)};
  Folded folded;
  if (!fold_into_matmul(&pair, &folded) && !fold_into_row_norm(&pair, &folded) &&
      !fold_into_channel_norm(&pair, &folded))
    return STATUS_DECLINED;
  bool sinks = latest_conflict(so_far, first) <= earlier,
       rises = latest_conflict(so_far, second) <= earlier;
  if (!(sinks || rises) || !meet_only_in_link(&pair)) return STATUS_DECLINED;
  Preparation preparation = {0};
  if (!folded.operation->prepare) return STATUS_DECLINED;
  TRY(folded.operation->prepare(sequence->place->device, &folded.plan, &preparation));

  Step *joined = step_join(folded.operation, &folded.plan, folded.plan_size, first, second);
  if (!joined) return NO_HOST_MEMORY();
  joined->preparation = preparation;
  placeholders_prune_uses(sequence, joined);
  sequence->steps[earlier] = sequence->steps[current] = NULL;
  *position = sinks ? current : earlier;
  sequence->steps[*position] = joined;
  return STATUS_OK;
}

Status fold_neighbours(Sequence *sequence) {
  FREED Latest *so_far = latest_create(sequence);
  FREED Latest *in_all = latest_of_all(sequence);
  if (!so_far || !in_all) return NO_HOST_MEMORY();
  for (int i = 0; i < sequence->step_count; i++) {
    int position = i;
    Status status = STATUS_DECLINED;
    for (int k = 0; status == STATUS_DECLINED && k < sequence->steps[i]->use_count; k++)
      status = fold(sequence, so_far, in_all, sequence->steps[i]->uses[k].block, &position);
    if (status != STATUS_DECLINED) TRY(status);
    latest_note(so_far, sequence->steps[position], position);
  }
  sequence_remove_gaps(sequence);
  return STATUS_OK;
}
