// Goes through the steps as an allocator would: a temporary takes the smallest hole that fits it at
// its first use, and leaves one after its last.
#include <string.h>

#include "core/base/cleanup.h"
#include "core/graph/passes.h"

enum { ALIGNMENT = 256 };

typedef struct {
  size_t offset, bytes;
} Extent;

typedef struct {
  Extent extent;
  Clock used; // until then
} Lease;

// A part of the arena.
typedef struct {
  size_t bytes;
  Extent *holes; // by offset
  int hole_count;
  Clock vacated; // every hole is free after these steps
  // To reuse what a side lane has used, a step must wait for that lane. So such space rests here.
  Lease *resting;
  int first_resting, resting_end;
  size_t resting_bytes;
} Region;

static void remove_hole(Region *region, int index) {
  Extent *hole = &region->holes[index];
  memmove(hole, hole + 1, (--region->hole_count - index) * sizeof *hole);
}

static void vacate(Region *region, const Lease *lease) {
  Extent *holes = region->holes, extent = lease->extent;
  int at = 0;
  while (at < region->hole_count && holes[at].offset < extent.offset) at++;
  if (at < region->hole_count && holes[at].offset == extent.offset + extent.bytes) {
    extent.bytes += holes[at].bytes;
    remove_hole(region, at);
  }
  if (at > 0 && holes[at - 1].offset + holes[at - 1].bytes == extent.offset) {
    holes[at - 1].bytes += extent.bytes;
  } else {
    memmove(&holes[at + 1], &holes[at], (region->hole_count++ - at) * sizeof *holes);
    holes[at] = extent;
  }
  clock_advance(&region->vacated, &lease->used);
}

static void release(Region *region, const Lease *lease) {
  bool rests = false;
  for (int lane = FIRST_SIDE_LANE; lane < COLLECTIVE_LANE; lane++)
    rests |= lease->used.on[lane] != NOWHERE;
  if (!rests) {
    vacate(region, lease);
    return;
  }
  region->resting[region->resting_end++] = *lease;
  region->resting_bytes += lease->extent.bytes;
  if (region->resting_bytes <= region->bytes / 4) return;
  while (region->resting_bytes > region->bytes / 8) {
    const Lease *oldest = &region->resting[region->first_resting++];
    region->resting_bytes -= oldest->extent.bytes;
    vacate(region, oldest);
  }
}

static Extent allocate(Region *region, size_t bytes, Step *first_user) {
  bytes = (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
  Extent *holes = region->holes;
  int best = NOWHERE, last = region->hole_count - 1;
  for (int i = 0; i <= last; i++)
    if (holes[i].bytes >= bytes && (best == NOWHERE || holes[i].bytes < holes[best].bytes))
      best = i;
  if (best == NOWHERE && last >= 0 && holes[last].offset + holes[last].bytes == region->bytes) {
    region->bytes += bytes - holes[last].bytes;
    holes[best = last].bytes = bytes;
  }
  if (best == NOWHERE) return (Extent){(region->bytes += bytes) - bytes, bytes};

  clock_advance(&first_user->after, &region->vacated);
  Extent extent = {holes[best].offset, bytes};
  holes[best] = (Extent){extent.offset + bytes, holes[best].bytes - bytes};
  if (holes[best].bytes == 0) remove_hole(region, best);
  return extent;
}

typedef struct {
  Lease lease;
  int last; // position
  bool is_placed;
} Life;

static void find_lives(const Sequence *sequence, Life *lives) {
  for (int i = 0; i < sequence->block_count; i++) lives[i] = (Life){{{0}, clock_start()}, NOWHERE};
  for (int i = 0; i < sequence->step_count; i++) EACH_USE(use, sequence->steps[i]) {
      Life *life = &lives[use->block];
      life->lease.used.on[sequence->steps[i]->lane] = life->last = i;
    }
}

// What collectives use last is kept apart, or the steps that reuse it would wait for other ranks.
static bool ends_in_collective(const Life *life) {
  return life->lease.used.on[COLLECTIVE_LANE] == life->last;
}

// The region starts at `start`, and has the temporaries and scratch of one of the two kinds.
static void plan_region(Sequence *sequence, Life *lives, Region *region, bool of_collectives,
                        size_t start) {
  for (int i = 0; i < sequence->step_count; i++) {
    Step *step = sequence->steps[i];
    EACH_USE(use, step) {
      Block *block = &sequence->blocks[use->block];
      Life *life = &lives[use->block];
      if (!block->temporary || life->is_placed || ends_in_collective(life) != of_collectives)
        continue;
      life->lease.extent = allocate(region, block->bytes, step);
      life->is_placed = true;
      block->offset = start + life->lease.extent.offset;
    }
    if (step->preparation.scratch_bytes && (step->lane == COLLECTIVE_LANE) == of_collectives) {
      Lease scratch = {allocate(region, step->preparation.scratch_bytes, step), clock_start()};
      scratch.used.on[step->lane] = i;
      step->scratch_offset = start + scratch.extent.offset;
      release(region, &scratch);
    }
    EACH_USE(use, step) {
      Life *life = &lives[use->block];
      if (!life->is_placed || life->last != i) continue;
      release(region, &life->lease);
      life->is_placed = false;
    }
  }
}

Status plan_arena(Sequence *sequence, size_t *bytes) {
  size_t most = (size_t)sequence->block_count + sequence->step_count;
  FREED Life *lives = malloc(sequence->block_count * sizeof *lives);
  FREED Extent *holes = malloc(most * sizeof *holes);
  FREED Lease *resting = malloc(most * sizeof *resting);
  if (!lives || !holes || !resting) return NO_HOST_MEMORY();
  find_lives(sequence, lives);
  for (int i = 0; i < sequence->step_count; i++) sequence->steps[i]->after = clock_start();
  *bytes = 0;
  for (int of_collectives = 0; of_collectives <= 1; of_collectives++) {
    Region region = {.holes = holes, .vacated = clock_start(), .resting = resting};
    plan_region(sequence, lives, &region, of_collectives, *bytes);
    *bytes += region.bytes;
  }
  return STATUS_OK;
}
