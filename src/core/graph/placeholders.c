#include "core/graph/placeholders.h"

#include <string.h>

#include "core/plans/fused.h"
#include "core/plans/generate.h"
#include "core/plans/index.h"

// No processor maps these addresses, so a stray use of one faults. Nor are they sizes or strides,
// and as doubles they are signalling NaNs. So a plan's addresses are found by their value alone.
static const uintptr_t FIRST_ADDRESS = 0x7ff4000000000000, ADDRESSES = (uintptr_t)1 << 50;

// An address keeps the alignment that it will have, and a block's end is not the next one's start.
enum { SPACING = 4096 };

void *placeholder_next(uintptr_t *reserved, size_t bytes) {
  if (bytes >= ADDRESSES || *reserved + bytes >= ADDRESSES) return NULL;
  uintptr_t address = FIRST_ADDRESS + *reserved;
  *reserved += (bytes / SPACING + 1) * SPACING;
  return (void *)address; // NOLINT(performance-no-int-to-ptr)
}

typedef struct {
  size_t start, end;
} Span;

#define SPAN(Plan, first, last) \
  ((Span){offsetof(Plan, first), offsetof(Plan, last) + sizeof((Plan){0}.last)})

// Where a plan holds the user's 64-bit integers, which may look like anything.
static bool holds_number(const Sequence *sequence, const Step *step, size_t at) {
  Span span = {0, 0};
  if (STEP_IS(sequence, step, map)) span = SPAN(MapPlan, constant, scale);
  if (STEP_IS(sequence, step, fused)) span = SPAN(FusedPlan, instructions, instructions);
  if (STEP_IS(sequence, step, index)) span = SPAN(IndexPlan, value, value);
  if (STEP_IS(sequence, step, generate)) span = SPAN(GeneratePlan, p, q);
  return at >= span.start && at < span.end;
}

// The block whose placeholder lies at that place in the plan, or NULL; and how far into the block.
static const Block *block_at(const Sequence *sequence, const Step *step, size_t at,
                             size_t *offset) {
  uintptr_t word = 0;
  memcpy(&word, step->plan + at, sizeof word);
  if (word - FIRST_ADDRESS >= ADDRESSES || holds_number(sequence, step, at)) return NULL;
  EACH_USE(use, step) {
    const Block *block = &sequence->blocks[use->block];
    *offset = word - block->placeholder;
    if (block->placeholder && *offset <= block->bytes) return block;
  }
  return NULL;
}

#define EACH_WORD(at, step) \
  for (size_t at = 0; at + sizeof(void *) <= (step)->plan_size; at += sizeof(void *))

static void write_address(char *plan, size_t at, const char *address) {
  memcpy(plan + at, (const void *)&address, sizeof address);
}

void placeholders_settle(Sequence *sequence) {
  for (int i = 0; i < sequence->step_count; i++) EACH_WORD(at, sequence->steps[i]) {
      size_t offset = 0;
      const Block *block = block_at(sequence, sequence->steps[i], at, &offset);
      if (block && !block->memory->is_placeholder)
        write_address(sequence->steps[i]->plan, at, (char *)block->memory->data + offset);
    }
  for (int i = FIRST_MEMORY_BLOCK; i < sequence->block_count; i++)
    if (!sequence->blocks[i].memory->is_placeholder) sequence->blocks[i].placeholder = 0;
}

void placeholders_replace(const Sequence *sequence, const Step *step, char *plan) {
  memcpy(plan, step->plan, step->plan_size);
  EACH_WORD(at, step) {
    size_t offset = 0;
    const Block *block = block_at(sequence, step, at, &offset);
    if (!block) continue;
    write_address(plan, at,
                  (block->temporary ? sequence->arena + block->offset : block->address) + offset);
  }
}

void placeholders_prune_uses(const Sequence *sequence, Step *step) {
  for (int i = step->use_count - 1; i >= 0; i--) {
    const Block *block = &sequence->blocks[step->uses[i].block];
    bool is_used = !block->temporary;
    size_t offset = 0;
    EACH_WORD(at, step) is_used = is_used || block_at(sequence, step, at, &offset) == block;
    if (!is_used) step->uses[i] = step->uses[--step->use_count];
  }
}

void placeholders_rename(const Sequence *sequence, Step *step, int from, int to) {
  EACH_WORD(at, step) {
    size_t offset = 0;
    if (block_at(sequence, step, at, &offset) == &sequence->blocks[from])
      write_address(step->plan, at, (char *)sequence->blocks[to].memory->data + offset);
  }
  for (int i = 0; i < step->use_count; i++)
    if (step->uses[i].block == from) step->uses[i].block = to;
}
