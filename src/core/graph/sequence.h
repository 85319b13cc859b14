// What a capture has recorded: steps in order, and the blocks of memory that they use. The passes
// of core/graph/passes.h rewrite it.
#pragma once

#include "core/base/dtype.h"
#include "core/plans/walk.h"
#include "core/runtime/task.h"

enum { NOWHERE = -1 }; // no position, or no block

// A lane is a stream while the graph is made, and so a branch of it.
enum { MAIN_LANE, FIRST_SIDE_LANE, COLLECTIVE_LANE = FIRST_SIDE_LANE + 2, LANES };

// A position on each lane, or NOWHERE.
typedef struct {
  int on[LANES];
} Clock;

Clock clock_start(void);
void clock_advance(Clock *clock, const Clock *other); // to the later of the two on each lane

// The first blocks have no memory. Steps use them to keep an order that their own do not imply.
enum {
  BLOCK_EVERYTHING, // a user's kernel may touch anything, so it writes this, which all steps read
  BLOCK_EXPOSED,    // memory whose address other code has: two such blocks may be the same bytes
  BLOCK_FAULT,      // the place's record of a bad index
  FIRST_MEMORY_BLOCK
};

typedef struct {
  Memory *memory; // a reference
  size_t bytes;
  uintptr_t placeholder; // the address that plans have for it, or 0 if that is its own
  bool temporary;        // made while recording, and out of everyone's reach by the end
  size_t offset;         // of a temporary in the arena
  char *address;         // what the placeholder of any other stands for
} Block;

typedef struct {
  int block;
  bool writes; // and perhaps reads too
} Use;

typedef struct Step {
  const Operation *operation;
  Preparation preparation;
  Fault *fault;
  size_t scratch_offset; // in the arena
  int lane;
  Clock after; // it starts after these steps of other lanes

  struct Step *parts, *next_part; // the recorded steps that it does the work of, if several
  Use *uses;                      // a block may appear more than once
  int use_count;
  size_t plan_size;
  _Alignas(max_align_t) char plan[];
} Step;

typedef struct {
  Place *place;
  Step **steps; // while a pass runs, NULL for one that it has removed
  int step_count, step_capacity;
  Block *blocks;
  int block_count, block_capacity;
  char *arena;
  Text unfused_because; // empty unless the backend could not make a fused kernel
  uint64_t serial;
  uintptr_t reserved; // bytes of placeholders' addresses
} Sequence;

Status sequence_open(Sequence *sequence, Place *place);
void sequence_close(Sequence *sequence);

// Makes memory that has only an address (core/graph/placeholders.h), and adds its block.
Status sequence_reserve(Sequence *sequence, size_t bytes, Memory **owned, int *block);
Status sequence_append(Sequence *sequence, Step *step); // destroys the step if it fails
Status sequence_record(Sequence *sequence, const Task *task, const Launch *launch);
// After the last step: finds the temporaries, and adds the uses of the blocks that have no memory.
void sequence_finish(Sequence *sequence);
void sequence_remove_gaps(Sequence *sequence);
// Empties the sequence, and hands each step in turn to `append`, which owns it from then on.
Status sequence_rewrite(Sequence *sequence, Status (*append)(Sequence *sequence, Step *step));

// One step with that plan in place of two, whose parts and uses it takes over. NULL, with nothing
// changed, if there is no memory.
Step *step_join(const Operation *operation, const void *plan, size_t plan_size, Step *first,
                Step *second);
Step *step_copy(const Step *step); // of one that has no parts; or NULL
void step_destroy(Step *step);     // with its parts
// Adds a use, or widens the one that it has of that block. There is room for SPARE_USES more.
enum { SPARE_USES = 4 };
void step_use(Step *step, Use use);
// The block among its uses that holds the address, or NOWHERE.
int step_block_at(const Sequence *sequence, const Step *step, const void *address);
// Of an elementwise operation or a copy; otherwise NULL.
const Walk *step_walk(const Sequence *sequence, const Step *step);
Dtype step_operand_dtype(const Sequence *sequence, const Step *step, int operand);
// The block that an elementwise step overwrites whole without reading it, or NOWHERE.
int step_replaced_block(const Sequence *sequence, const Step *step);

#define STEP_IS(sequence, step, name) ((step)->operation == (sequence)->place->backend->name)
bool step_is_collective(const Sequence *sequence, const Step *step);

#define EACH_USE(use, step) \
  for (const Use *use = (step)->uses; use < (step)->uses + (step)->use_count; use++)

// For each block, the latest of some number that grows along the sequence, such as the position.
typedef struct {
  int written, used;
} Latest;

// An array with NOWHERE for each block, or NULL.
Latest *latest_create(const Sequence *sequence);
Latest *latest_of_all(const Sequence *sequence); // with every step's position noted
// The largest number among the steps noted so far that must not pass this one, or be passed by it.
int latest_conflict(const Latest *latest, const Step *step);
// Whether the user may read the block, or a step after `position` other than the `current` one.
static inline bool is_seen_later(const Sequence *sequence, const Latest *so_far,
                                 const Latest *in_all, int block, int position, int current) {
  return !sequence->blocks[block].temporary || in_all[block].used > current ||
         so_far[block].used > position;
}
void latest_note(Latest *latest, const Step *step, int number);
