#include "core/graph/fused_program.h"

#include <stdlib.h>
#include <string.h>

#include "core/plans/footprint.h"

// A walk merges dimensions where its own operands allow. The program's shape is cut wherever any
// of its walks is: a cut is the number of elements in the dimensions after it.
static bool add_cut(int64_t *cuts, int *count, int64_t cut) {
  int at = 0;
  while (at < *count && cuts[at] > cut) at++;
  if (at < *count && cuts[at] == cut) return true;
  if (*count == MAX_RANK || (at > 0 && cuts[at - 1] % cut) || (at < *count && cut % cuts[at]))
    return false;
  memmove(&cuts[at + 1], &cuts[at], ((*count)++ - at) * sizeof *cuts);
  cuts[at] = cut;
  return true;
}

static bool find_shape(FusedPlan *plan, const Sequence *sequence, const ProgramPart *parts,
                       int count) {
  int64_t cuts[MAX_RANK];
  plan->count = step_walk(sequence, parts->step)->count;
  for (const ProgramPart *part = parts; part < parts + count; part++) {
    const Walk *walk = step_walk(sequence, part->step);
    if (walk->count != plan->count) return false;
    int64_t cut = 1;
    for (int d = walk->rank - 1; d >= 0; cut *= walk->size[d--])
      if (!add_cut(cuts, &plan->rank, cut)) return false;
  }
  for (int d = 0; d < plan->rank; d++) plan->size[d] = (d ? cuts[d - 1] : plan->count) / cuts[d];
  return true;
}

static void find_strides(const FusedPlan *plan, const Walk *walk, int operand, int64_t *stride) {
  int64_t inner = 1; // of the walk's dimension, what the program's later ones cover
  for (int d = plan->rank - 1, own = walk->rank - 1; d >= 0; inner *= plan->size[d--]) {
    if (inner == walk->size[own] && own > 0) own--, inner = 1;
    stride[d] = walk->stride[operand][own] * inner;
  }
}

static Footprint footprint(const FusedPlan *plan, const FusedOperand *operand) {
  int64_t size = (int64_t)dtype_size(operand->dtype), before = 0, extent = 1, width = 1;
  for (int d = plan->rank - 1; d >= 0; d--) {
    int64_t reach = (plan->size[d] - 1) * operand->stride[d];
    if (reach < 0) before -= reach;
    width = extent;
    extent += llabs(reach);
  }
  uintptr_t start = (uintptr_t)operand->data - before * size;
  return (Footprint){start, start + extent * size, llabs(operand->stride[0]) * size, width * size};
}

// Elements that the steps read or write. Those that only pass from one to another need no operand.
typedef struct {
  FusedOperand operand;
  Footprint footprint;
  int held; // the instruction that has their latest values, or NO_INSTRUCTION
  int slot; // among the plan's operands, or NOWHERE
  bool is_written, is_seen;
} View;

typedef struct {
  FusedPlan *plan;
  int view_count;
  View views[MOST_FUSED * MAX_OPERANDS];
} Builder;

static View *find_view(Builder *builder, const Walk *walk, int index, Dtype dtype) {
  FusedOperand operand = {walk->data[index], dtype, NO_INSTRUCTION};
  find_strides(builder->plan, walk, index, operand.stride);
  View *view = builder->views;
  for (; view < builder->views + builder->view_count; view++)
    if (view->operand.data == operand.data && view->operand.dtype == dtype &&
        memcmp(view->operand.stride, operand.stride, sizeof operand.stride) == 0)
      return view;
  builder->view_count++;
  *view = (View){operand, footprint(builder->plan, &operand), NO_INSTRUCTION, NOWHERE};
  return view;
}

static bool give_slot(FusedPlan *plan, View *view) {
  if (view->slot != NOWHERE) return true;
  if (plan->operand_count == FUSED_OPERANDS) return false;
  plan->operands[view->slot = plan->operand_count++] = view->operand;
  return true;
}

static int append(FusedPlan *plan, Instruction instruction) {
  plan->instructions[plan->instruction_count] = instruction;
  return plan->instruction_count++;
}

static bool add_part(Builder *builder, const Sequence *sequence, const ProgramPart *part) {
  FusedPlan *plan = builder->plan;
  const Step *step = part->step;
  const Walk *walk = step_walk(sequence, step);
  Instruction instruction = {INSTRUCTION_CONVERT, step_operand_dtype(sequence, step, 0)};
  for (int i = 0; i < MAP_INPUTS; i++) {
    instruction.input[i] = NO_INSTRUCTION;
    if (!walk->data[i + 1]) continue;
    View *view = find_view(builder, walk, i + 1, step_operand_dtype(sequence, step, i + 1));
    if (view->held == NO_INSTRUCTION) {
      if (!give_slot(plan, view)) return false;
      view->held = append(plan, (Instruction){INSTRUCTION_LOAD, view->operand.dtype, {view->slot}});
    }
    instruction.input[i] = view->held;
  }
  if (STEP_IS(sequence, step, map)) {
    const MapPlan *map = (const MapPlan *)step->plan;
    instruction.kind = INSTRUCTION_MAP;
    instruction.op = map->op;
    instruction.dtype = map->dtype;
    instruction.scale = map->scale;
    memcpy(instruction.constant, map->constant, sizeof map->constant);
  }
  View *result = find_view(builder, walk, 0, instruction.result_dtype);
  result->held = append(plan, instruction);
  result->is_written = true;
  result->is_seen = part->is_seen;
  return true;
}

// Positions run in any order, so what one writes must be no other's.
static bool is_alone(const Builder *builder, const View *view) {
  for (const View *other = builder->views; other < builder->views + builder->view_count; other++)
    if (other != view && !are_apart(&view->footprint, &other->footprint)) return false;
  return true;
}

// A fill may write one element from many positions.
static bool repeats_elements(const FusedPlan *plan, const View *view) {
  int64_t reach = 0;
  for (int d = plan->rank - 1; d >= 0 && plan->count > 1; d--) {
    if (view->operand.stride[d] <= reach) return true;
    reach += (plan->size[d] - 1) * view->operand.stride[d];
  }
  return false;
}

bool program_build(FusedPlan *plan, const Sequence *sequence, const ProgramPart *parts, int count) {
  *plan = (FusedPlan){0};
  Builder builder;
  builder.plan = plan;
  builder.view_count = 0;
  if (!find_shape(plan, sequence, parts, count)) return false;
  for (int i = 0; i < count; i++)
    if (!add_part(&builder, sequence, &parts[i])) return false;
  for (View *view = builder.views; view < builder.views + builder.view_count; view++) {
    if (!view->is_written) continue;
    if (!is_alone(&builder, view) || repeats_elements(plan, view)) return false;
    if (!view->is_seen) continue;
    if (!give_slot(plan, view)) return false;
    plan->operands[view->slot].stored = view->held;
  }
  return true;
}
