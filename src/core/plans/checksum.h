// The checksum: how a rank knows that a collective's result is good.
//
// NCCL does not say. Ranks that make different calls get garbage, and a rank that aborts lets its
// kernels run on with whatever is in their buffers, so the others may finish as if all were well.
// So after each collective the ranks sum a token that depends on the call and on its place in the
// sequence. The sum is right only if all made that call, and none had given up when it ended.
#pragma once

#include <stdint.h>

#include "core/plans/shared.h"

// The device sets the first two, and the watchdog turns the second into the third. So it finds
// PROGRESS_WATCHED for just as long as one collective lasts.
enum { PROGRESS_IDLE, PROGRESS_BEGUN, PROGRESS_WATCHED };

// In host memory that the device can write.
typedef struct {
  uint32_t progress;
  uint32_t given_up; // set by the host, before it aborts
  uint32_t spoiled;  // a sum was wrong
} ChecksumBoard;

// In the device's memory, so that a graph's replays count too.
typedef struct {
  uint64_t token, expected, sequence;
} ChecksumTally;

typedef enum { CHECKSUM_BEGIN, CHECKSUM_VOUCH, CHECKSUM_VERIFY } ChecksumStep;

typedef struct {
  ChecksumStep step;
  int ranks;
  uint64_t signature; // of the job and the call
  volatile ChecksumBoard *board;
} ChecksumPlan;

// SplitMix64's finaliser.
SHARED_FUNCTION uint64_t checksum_mix(uint64_t hash, uint64_t value) {
  hash += 0x9e3779b97f4a7c15 * (value + 1);
  hash = (hash ^ hash >> 30) * 0xbf58476d1ce4e5b9;
  hash = (hash ^ hash >> 27) * 0x94d049bb133111eb;
  return hash ^ hash >> 31;
}

SHARED_FUNCTION void checksum_step(const ChecksumPlan *plan, ChecksumTally *tally) {
  volatile ChecksumBoard *board = plan->board;
  if (plan->step == CHECKSUM_BEGIN) {
    board->progress = PROGRESS_BEGUN;
  } else if (plan->step == CHECKSUM_VOUCH) {
    uint64_t token = checksum_mix(plan->signature, ++tally->sequence);
    tally->expected = token * (uint64_t)plan->ranks;
    tally->token = board->given_up ? 0 : token;
  } else {
    if (tally->token != tally->expected) board->spoiled = 1;
    board->progress = PROGRESS_IDLE;
  }
}
