#include "core/graph/placeholders.h"

#include <string.h>

#include "core/graph/addresses.h"

// No processor maps these addresses, so a stray use of one faults.
static const uintptr_t FIRST_ADDRESS = 0x7ff4000000000000, ADDRESSES = (uintptr_t)1 << 50;

// An address keeps the alignment that it will have, and a block's end is not the next one's start.
enum { SPACING = 4096 };

void *placeholder_next(uintptr_t *reserved, size_t bytes) {
  if (bytes >= ADDRESSES || *reserved + bytes >= ADDRESSES) return NULL;
  uintptr_t address = FIRST_ADDRESS + *reserved;
  *reserved += (bytes / SPACING + 1) * SPACING;
  return (void *)address; // NOLINT(performance-no-int-to-ptr)
}

// One of a plan's addresses that lies in a placeholder.
typedef struct {
  size_t at; // in the plan
  const Block *block;
  size_t offset; // in the block
} Mention;

typedef struct {
  int count;
  Mention list[MOST_ADDRESSES];
} Mentions;

static void find_mentions(const Sequence *sequence, const Step *step, Mentions *mentions) {
  Addresses addresses;
  find_addresses(sequence, step, &addresses);
  mentions->count = 0;
  for (const uint16_t *at = addresses.offsets; at < addresses.offsets + addresses.count; at++) {
    uintptr_t address = 0;
    memcpy(&address, step->plan + *at, sizeof address);
    if (address < FIRST_ADDRESS) continue;
    EACH_USE(use, step) {
      const Block *block = &sequence->blocks[use->block];
      if (!block->placeholder || address - block->placeholder > block->bytes) continue;
      mentions->list[mentions->count++] = (Mention){*at, block, address - block->placeholder};
      break;
    }
  }
}

#define EACH_MENTION(mention, sequence, step) \
  Mentions mentions;                          \
  find_mentions(sequence, step, &mentions);   \
  for (const Mention *mention = mentions.list; mention < mentions.list + mentions.count; mention++)

static void move_to(char *plan, const Mention *mention, const char *start) {
  const char *address = start + mention->offset;
  memcpy(plan + mention->at, (const void *)&address, sizeof address);
}

void placeholders_settle(Sequence *sequence) {
  for (int i = 0; i < sequence->step_count; i++) {
    EACH_MENTION(mention, sequence, sequence->steps[i]) {
      const Memory *memory = mention->block->memory;
      if (!memory->is_placeholder) move_to(sequence->steps[i]->plan, mention, memory->data);
    }
  }
  for (int i = FIRST_MEMORY_BLOCK; i < sequence->block_count; i++)
    if (!sequence->blocks[i].memory->is_placeholder) sequence->blocks[i].placeholder = 0;
}

void placeholders_replace(const Sequence *sequence, const Step *step, char *plan) {
  memcpy(plan, step->plan, step->plan_size);
  EACH_MENTION(mention, sequence, step) {
    const Block *block = mention->block;
    move_to(plan, mention, block->temporary ? sequence->arena + block->offset : block->address);
  }
}

void placeholders_prune_uses(const Sequence *sequence, Step *step) {
  for (int i = step->use_count - 1; i >= 0; i--) {
    const Block *block = &sequence->blocks[step->uses[i].block];
    if (!block->temporary) continue;
    bool is_used = false;
    EACH_MENTION(mention, sequence, step) is_used |= mention->block == block;
    if (!is_used) step->uses[i] = step->uses[--step->use_count];
  }
}

void placeholders_rename(const Sequence *sequence, Step *step, int from, int to) {
  EACH_MENTION(mention, sequence, step) {
    if (mention->block == &sequence->blocks[from])
      move_to(step->plan, mention, sequence->blocks[to].memory->data);
  }
  for (int i = 0; i < step->use_count; i++)
    if (step->uses[i].block == from) step->uses[i].block = to;
}
