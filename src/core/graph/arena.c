// Temporaries and scratch are placed from the largest to the smallest, each as low as it can be
// for all its life.
#include "core/base/bytes.h"
#include "core/base/cleanup.h"
#include "core/graph/occupancy.h"
#include "core/graph/passes.h"

enum { ALIGNMENT = 256 };

// To reuse what another lane has used, a step must wait for that lane. So around a side lane's
// use the space rests, and is given back in batches.
enum { REST_BEFORE = 4, REST_AFTER = 16 };

typedef struct {
  size_t bytes;
  size_t *offset;
  Step *first_user;
  int first, last; // positions
  Clock used;
  int heir_of; // the block whose space it takes over, or NOWHERE
} Life;

static void note_use(const Sequence *sequence, Life *life, int position) {
  Step *step = sequence->steps[position];
  bool rests = step->lane != MAIN_LANE && step->lane != COLLECTIVE_LANE;
  if (!life->first_user) {
    life->first_user = step;
    life->first = rests ? (int)excess(position, REST_BEFORE) : position;
  }
  int last = rests ? (position / REST_AFTER + 2) * REST_AFTER : position;
  life->last = (int)smaller(larger(life->last, last), sequence->step_count - 1);
  life->used.on[step->lane] = position;
}

// A result can take the place of an operand that ends in the same step.
static void find_heir(const Sequence *sequence, const Latest *latest, Life *lives, int position) {
  Step *step = sequence->steps[position];
  EACH_USE(result, step) EACH_USE(operand, step) {
    Life *heir = &lives[result->block], *life = &lives[operand->block];
    if (life->heir_of != NOWHERE) life = &lives[life->heir_of];
    if (!heir->offset || heir->first_user || heir->heir_of != NOWHERE || !life->first_user ||
        life->bytes != heir->bytes || latest[operand->block].used != position ||
        life->last > position || !can_overwrite(sequence, step, result->block, operand->block))
      continue;
    heir->heir_of = (int)(life - lives);
    clock_advance(&step->after, &life->used);
    return;
  }
}

// Those of the blocks, and then those of the steps' scratch.
static Status find_lives(const Sequence *sequence, Life *lives) {
  FREED Latest *latest = latest_of_all(sequence);
  if (!latest) return NO_HOST_MEMORY();
  for (int i = 0; i < sequence->block_count; i++) {
    Block *block = &sequence->blocks[i];
    lives[i] = (Life){block->bytes, block->temporary ? &block->offset : NULL, .used = clock_start(),
                      .heir_of = NOWHERE};
  }
  for (int i = 0; i < sequence->step_count; i++) {
    Step *step = sequence->steps[i];
    step->after = clock_start();
    find_heir(sequence, latest, lives, i);
    EACH_USE(use, step) {
      Life *life = &lives[use->block];
      if (life->offset)
        note_use(sequence, life->heir_of == NOWHERE ? life : &lives[life->heir_of], i);
    }
    Life *scratch = &lives[sequence->block_count + i];
    *scratch =
        (Life){step->preparation.scratch_bytes, &step->scratch_offset, .used = clock_start()};
    if (scratch->bytes) note_use(sequence, scratch, i);
  }
  return STATUS_OK;
}

static int compare_lives(const void *first, const void *second) {
  const Life *a = *(Life *const *)first, *b = *(Life *const *)second;
  if (a->bytes != b->bytes) return a->bytes > b->bytes ? -1 : 1;
  return a->first != b->first ? a->first - b->first : (a > b) - (a < b);
}

// Places these from `*bytes` on, and adds their space to that.
static Status place(const Sequence *sequence, Life **lives, int count, size_t *bytes) {
  __attribute__((cleanup(occupancy_close))) Occupancy occupancy;
  TRY(occupancy_open(&occupancy, sequence->step_count));
  // By position: the steps after which all that has ended before it is free.
  FREED Clock *vacated = malloc((sequence->step_count + 1) * sizeof *vacated);
  if (!vacated) return NO_HOST_MEMORY();
  for (int i = 0; i <= sequence->step_count; i++) vacated[i] = clock_start();

  qsort((void *)lives, count, sizeof(Life *), compare_lives);
  size_t start = *bytes;
  for (Life **life = lives; life < lives + count; life++) {
    size_t size = ((*life)->bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT, offset = 0;
    TRY(occupancy_take(&occupancy, (*life)->first, (*life)->last, size, &offset));
    *(*life)->offset = start + offset;
    *bytes = larger(*bytes, start + offset + size);
    clock_advance(&vacated[(*life)->last + 1], &(*life)->used);
  }
  for (int i = 1; i <= sequence->step_count; i++) clock_advance(&vacated[i], &vacated[i - 1]);
  for (int i = 0; i < count; i++)
    clock_advance(&lives[i]->first_user->after, &vacated[lives[i]->first]);
  return STATUS_OK;
}

Status plan_arena(Sequence *sequence, size_t *bytes) {
  int life_count = sequence->block_count + sequence->step_count;
  FREED Life *lives = malloc(life_count * sizeof *lives);
  FREED Life **chosen = (Life **)malloc(life_count * sizeof(Life *));
  if (!lives || !chosen) return NO_HOST_MEMORY();
  TRY(find_lives(sequence, lives));
  *bytes = 0;
  // What a collective uses last lies apart, or the steps that reuse it would wait for other ranks.
  for (int is_apart = 0; is_apart <= 1; is_apart++) {
    int count = 0;
    for (Life *life = lives; life < lives + life_count; life++)
      if (life->first_user && (life->used.on[COLLECTIVE_LANE] == life->last) == is_apart)
        chosen[count++] = life;
    TRY(place(sequence, chosen, count, bytes));
  }
  for (Life *life = lives; life < lives + sequence->block_count; life++)
    if (life->heir_of != NOWHERE) *life->offset = *lives[life->heir_of].offset;
  return STATUS_OK;
}
