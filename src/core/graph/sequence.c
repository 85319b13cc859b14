#include "core/graph/sequence.h"

#include <stdlib.h>
#include <string.h>

#include "core/device/collectives.h"
#include "core/device/compiler.h"
#include "core/graph/placeholders.h"
#include "core/plans/copy.h"
#include "core/plans/map.h"

static int later(int a, int b) { return a > b ? a : b; }

Clock clock_start(void) {
  Clock clock;
  for (int lane = 0; lane < LANES; lane++) clock.on[lane] = NOWHERE;
  return clock;
}

void clock_advance(Clock *clock, const Clock *other) {
  for (int lane = 0; lane < LANES; lane++)
    clock->on[lane] = later(clock->on[lane], other->on[lane]);
}

// Leaves room for one more item. NULL, with nothing changed, if there is no memory.
static void *with_room(void *items, size_t item_size, int count, int *capacity) {
  if (count < *capacity) return items;
  items = realloc(items, (2 * (size_t)*capacity + 16) * item_size);
  if (items) *capacity = 2 * *capacity + 16;
  return items;
}

static Status add_block(Sequence *sequence, Block block) {
  Block *blocks =
      with_room(sequence->blocks, sizeof *blocks, sequence->block_count, &sequence->block_capacity);
  if (!blocks) return NO_HOST_MEMORY();
  sequence->blocks = blocks;
  if (block.memory) {
    memory_retain(block.memory)->recorded_in = sequence->serial;
    block.memory->recorded_at = sequence->block_count;
  }
  blocks[sequence->block_count++] = block;
  return STATUS_OK;
}

Status sequence_open(Sequence *sequence, Place *place) {
  static atomic_uint_fast64_t serials;
  *sequence = (Sequence){place_retain(place), .serial = ++serials};
  while (sequence->block_count < FIRST_MEMORY_BLOCK) TRY(add_block(sequence, (Block){0}));
  return STATUS_OK;
}

void sequence_close(Sequence *sequence) {
  for (int i = 0; i < sequence->step_count; i++) step_destroy(sequence->steps[i]);
  for (int i = 0; i < sequence->block_count; i++) memory_release(&sequence->blocks[i].memory);
  free(sequence->steps);
  free(sequence->blocks);
  place_release(sequence->place);
}

// Finds or adds the memory's block.
static Status sequence_block(Sequence *sequence, Memory *memory, int *block) {
  if (memory->recorded_in != sequence->serial) {
    TRY(check_backed(memory));
    TRY(add_block(sequence, (Block){memory, memory->bytes}));
  }
  *block = memory->recorded_at;
  return STATUS_OK;
}

Status sequence_reserve(Sequence *sequence, size_t bytes, Memory **owned, int *block) {
  void *address = placeholder_next(&sequence->reserved, bytes);
  if (!address) return place_out_of_memory(sequence->place, bytes);
  TRY(memory_create_placeholder(sequence->place, address, bytes, owned));
  *block = sequence->block_count;
  return add_block(sequence, (Block){*owned, bytes, (uintptr_t)address});
}

Status sequence_append(Sequence *sequence, Step *step) {
  Step **steps =
      with_room(sequence->steps, sizeof(Step *), sequence->step_count, &sequence->step_capacity);
  if (!steps) {
    step_destroy(step);
    return NO_HOST_MEMORY();
  }
  sequence->steps = steps;
  steps[sequence->step_count++] = step;
  return STATUS_OK;
}

static Step *step_create(const Operation *operation, const void *plan, size_t plan_size,
                         int most_uses) {
  size_t padded = (plan_size + sizeof(Use) - 1) / sizeof(Use) * sizeof(Use);
  Step *step = malloc(sizeof *step + padded + (most_uses + SPARE_USES) * sizeof(Use));
  if (!step) return NULL;
  *step = (Step){operation, .after = clock_start(), .uses = (Use *)(step->plan + padded),
                 .plan_size = plan_size};
  memcpy(step->plan, plan, plan_size);
  return step;
}

Status sequence_record(Sequence *sequence, const Task *task, const Launch *launch) {
  Use uses[task->access_count + 1], *end = uses;
  for (const Access *access = task->accesses; access < task->accesses + task->access_count;
       access++)
    if (access->memory) {
      end->writes = access->writes;
      TRY(sequence_block(sequence, access->memory, &end++->block));
    }
  int count = (int)(end - uses);
  Step *step =
      step_create(task->operation, task->plan, task->plan_size, count + FIRST_MEMORY_BLOCK);
  if (!step) return NO_HOST_MEMORY();
  if (launch->preparation) step->preparation = *launch->preparation;
  step->fault = launch->fault;
  step->use_count = count;
  memcpy(step->uses, uses, count * sizeof *uses);
  return sequence_append(sequence, step);
}

static void add_implied_uses(const Sequence *sequence, Step *step) {
  for (int i = 0, count = step->use_count; i < count; i++) {
    if (memory_is_exposed(sequence->blocks[step->uses[i].block].memory))
      step_use(step, (Use){BLOCK_EXPOSED, step->uses[i].writes});
  }
  const struct Compiler *compiler = sequence->place->backend->compiler;
  step_use(step, (Use){BLOCK_EVERYTHING, compiler && step->operation == &compiler->launch});
  if (step->fault) step_use(step, (Use){BLOCK_FAULT, true});
}

void sequence_finish(Sequence *sequence) {
  for (int i = FIRST_MEMORY_BLOCK; i < sequence->block_count; i++) {
    Block *block = &sequence->blocks[i];
    block->temporary = block->memory->is_placeholder && block->memory->references == 1;
  }
  for (int i = 0; i < sequence->step_count; i++) add_implied_uses(sequence, sequence->steps[i]);
}

void sequence_remove_gaps(Sequence *sequence) {
  int count = 0;
  for (int i = 0; i < sequence->step_count; i++)
    if (sequence->steps[i]) sequence->steps[count++] = sequence->steps[i];
  sequence->step_count = count;
}

Status sequence_rewrite(Sequence *sequence, Status (*append)(Sequence *sequence, Step *step)) {
  Step **steps = sequence->steps;
  int count = sequence->step_count;
  sequence->steps = NULL;
  sequence->step_count = sequence->step_capacity = 0;
  Status status = STATUS_OK;
  for (int i = 0; i < count; i++) {
    if (status != STATUS_OK)
      step_destroy(steps[i]);
    else if (steps[i])
      status = append(sequence, steps[i]);
  }
  free(steps);
  return status;
}

Step *step_join(const Operation *operation, const void *plan, size_t plan_size, Step *first,
                Step *second) {
  Step *joined = step_create(operation, plan, plan_size, first->use_count + second->use_count);
  if (!joined) return NULL;
  Step *pair[] = {first, second}, **end = &joined->parts;
  for (int i = 0; i < 2; i++) {
    EACH_USE(use, pair[i]) step_use(joined, *use);
    *end = pair[i]->parts ? pair[i]->parts : pair[i];
    while (*end) end = &(*end)->next_part;
    if (pair[i]->parts) free(pair[i]);
  }
  return joined;
}

Step *step_copy(const Step *step) {
  Step *copy = step_create(step->operation, step->plan, step->plan_size, step->use_count);
  if (!copy) return NULL;
  copy->preparation = step->preparation;
  EACH_USE(use, step) step_use(copy, *use);
  return copy;
}

void step_destroy(Step *step) {
  for (Step *part = step ? step->parts : NULL, *next; part; part = next) {
    next = part->next_part;
    free(part);
  }
  free(step);
}

void step_use(Step *step, Use use) {
  int i = 0;
  while (i < step->use_count && step->uses[i].block != use.block) i++;
  if (i == step->use_count) step->uses[step->use_count++] = use;
  step->uses[i].writes |= use.writes;
}

int step_block_at(const Sequence *sequence, const Step *step, const void *address) {
  EACH_USE(use, step) {
    const Memory *memory = sequence->blocks[use->block].memory;
    if (memory && (uintptr_t)address - (uintptr_t)memory->data < memory->bytes) return use->block;
  }
  return NOWHERE;
}

const Walk *step_walk(const Sequence *sequence, const Step *step) {
  if (STEP_IS(sequence, step, map)) return &((const MapPlan *)step->plan)->walk;
  return STEP_IS(sequence, step, copy) ? &((const CopyPlan *)step->plan)->walk : NULL;
}

Dtype step_operand_dtype(const Sequence *sequence, const Step *step, int operand) {
  const MapPlan *map = (const MapPlan *)step->plan;
  const CopyPlan *copy = (const CopyPlan *)step->plan;
  if (STEP_IS(sequence, step, copy)) return operand == 0 ? copy->to : copy->from;
  return operand == 0 ? map->result_dtype : map_input_dtype(map, operand - 1);
}

int step_replaced_block(const Sequence *sequence, const Step *step) {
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

bool step_is_collective(const Sequence *sequence, const Step *step) {
  const struct Collectives *collectives = sequence->place->backend->collectives;
  return collectives && step->operation == &collectives->collective;
}

Latest *latest_create(const Sequence *sequence) {
  Latest *latest = malloc(sequence->block_count * sizeof *latest);
  for (int i = 0; latest && i < sequence->block_count; i++) latest[i] = (Latest){NOWHERE, NOWHERE};
  return latest;
}

Latest *latest_of_all(const Sequence *sequence) {
  Latest *latest = latest_create(sequence);
  for (int i = 0; latest && i < sequence->step_count; i++)
    latest_note(latest, sequence->steps[i], i);
  return latest;
}

int latest_conflict(const Latest *latest, const Step *step) {
  int number = NOWHERE;
  EACH_USE(use, step)
  number = later(number, use->writes ? latest[use->block].used : latest[use->block].written);
  return number;
}

void latest_note(Latest *latest, const Step *step, int number) {
  EACH_USE(use, step) {
    Latest *block = &latest[use->block];
    block->used = later(block->used, number);
    if (use->writes) block->written = later(block->written, number);
  }
}
