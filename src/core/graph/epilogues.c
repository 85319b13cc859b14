// An activation, or the sum with a residual, is done by the product before it, in its epilogue.
#include "core/base/cleanup.h"
#include "core/graph/passes.h"
#include "core/graph/placeholders.h"
#include "core/plans/matmul.h"

static bool fits_an_epilogue(const Sequence *sequence, const Step *step) {
  if (!STEP_IS(sequence, step, map)) return false;
  const MapPlan *map = (const MapPlan *)step->plan;
  bool fits = matmul_can_step(map->op) && map->scale.real == 1 && map->walk.rank == 1;
  bool needs_two = map->op == MAP_add || map->op == MAP_mul;
  for (int i = 0; i < MAX_OPERANDS; i++)
    fits &= map->walk.data[i] ? map->walk.stride[i][0] == 1 : i != 2 || !needs_two;
  EACH_USE(use, step) fits &= use->block != BLOCK_EXPOSED;
  return fits;
}

// Whether the product's result is just the elements that the map has as that operand.
static bool feeds(const MatmulPlan *plan, const MapPlan *map, int operand) {
  return !plan->widens && !plan->step.result.data && plan->dtype == map->dtype &&
         plan->c.data == map->walk.data[operand] &&
         plan->batch * plan->m * plan->n == map->walk.count &&
         (plan->m == 1 || plan->c.leading == plan->n) &&
         (plan->batch == 1 || plan->c.batch_stride == plan->m * plan->n);
}

// The map's result must not be what the product still reads, nor its other input the product.
static bool is_independent(const Sequence *sequence, const Step *product, const Step *map,
                           const void *other) {
  const MatmulPlan *plan = (const MatmulPlan *)product->plan;
  int result = step_block_at(sequence, map, step_walk(sequence, map)->data[0]);
  return step_block_at(sequence, product, plan->a.data) != result &&
         step_block_at(sequence, product, plan->b.data) != result &&
         step_block_at(sequence, product, plan->bias) != result &&
         step_block_at(sequence, product, plan->c.data) != step_block_at(sequence, map, other);
}

// Folds the map at `*position` into the product that wrote its operand, if there is one.
static Status fold(Sequence *sequence, const Latest *so_far, const Latest *in_all, int operand,
                   int *position) {
  int current = *position;
  Step *follower = sequence->steps[current];
  const MapPlan *map = (const MapPlan *)follower->plan;
  int block = step_block_at(sequence, follower, map->walk.data[operand]);
  int earlier = so_far[block].written;
  Step *product = earlier == NOWHERE ? NULL : sequence->steps[earlier];
  if (!product || !STEP_IS(sequence, product, matmul)) return STATUS_DECLINED;
  MatmulPlan plan = *(const MatmulPlan *)product->plan;
  void *other = map->walk.data[3 - operand];
  bool sinks = latest_conflict(so_far, product) <= earlier;
  if (!feeds(&plan, map, operand) || !is_independent(sequence, product, follower, other) ||
      (!sinks && latest_conflict(so_far, follower) > earlier))
    return STATUS_DECLINED;

  plan.step = (MatmulStep){map->op, plan.c, plan.c};
  plan.step.result.data = map->walk.data[0];
  plan.step.other.data = other;
  bool is_seen = !sequence->blocks[block].temporary || in_all[block].used > current ||
                 so_far[block].used > earlier;
  if (!is_seen && (plan.beta == 0 || plan.bias)) plan.c = plan.step.result;
  Preparation preparation = {0};
  TRY(product->operation->prepare(sequence->place->device, &plan, &preparation));

  Step *folded = step_join(product->operation, &plan, sizeof plan, product, follower);
  if (!folded) return NO_HOST_MEMORY();
  folded->preparation = preparation;
  placeholders_prune_uses(sequence, folded);
  sequence->steps[earlier] = sequence->steps[current] = NULL;
  *position = sinks ? current : earlier;
  sequence->steps[*position] = folded;
  return STATUS_OK;
}

Status fold_epilogues(Sequence *sequence) {
  FREED Latest *so_far = latest_create(sequence);
  FREED Latest *in_all = latest_of_all(sequence);
  if (!so_far || !in_all) return NO_HOST_MEMORY();
  for (int i = 0; i < sequence->step_count; i++) {
    int position = i;
    if (fits_an_epilogue(sequence, sequence->steps[i])) {
      MapOp op = ((const MapPlan *)sequence->steps[i]->plan)->op;
      Status status = fold(sequence, so_far, in_all, 1, &position);
      if (status == STATUS_DECLINED && (op == MAP_add || op == MAP_mul))
        status = fold(sequence, so_far, in_all, 2, &position);
      if (status != STATUS_DECLINED) TRY(status);
    }
    latest_note(so_far, sequence->steps[position], position);
  }
  sequence_remove_gaps(sequence);
  return STATUS_OK;
}
