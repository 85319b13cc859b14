#include "core/runtime/peer.h"

#include <stdlib.h>

#include "core/runtime/staging.h"
#include "core/runtime/transfer.h"

typedef enum { UNTESTED, BEING_TESTED, DIRECT, THROUGH_HOST } Verdict;

enum { TEST_BYTES = 1 << 20, TEST_WORDS = TEST_BYTES / sizeof(uint64_t) };

static _Atomic Verdict verdicts[MAX_GPUS + 1][MAX_GPUS + 1];

// A fresh seed, as the target may still hold the pattern of an earlier test.
static uint64_t test_word(uint64_t seed, size_t position) {
  return (seed + position) * 0x9e3779b97f4a7c15;
}

static Status send_and_compare(Place *to, Place *from, uint64_t *words, bool *intact) {
  OWNED_MEMORY sent = NULL;
  OWNED_MEMORY received = NULL;
  uint64_t seed = unpredictable_seed();
  for (size_t i = 0; i < TEST_WORDS; i++) words[i] = test_word(seed, i);
  TRY(memory_create(from, TEST_BYTES, NULL, &sent));
  TRY(memory_create(to, TEST_BYTES, NULL, &received));
  TRY(staging_upload(sent, 0, words, TEST_BYTES));
  TRY(memory_transfer_directly(received, 0, sent, 0, TEST_BYTES));
  TRY(staging_download(received, 0, words, TEST_BYTES));
  *intact = true;
  for (size_t i = 0; i < TEST_WORDS; i++) *intact &= words[i] == test_word(seed, i);
  return STATUS_OK;
}

static Status test(Place *to, Place *from, bool *passed) {
  bool offered = false;
  TRY(to->backend->open_peers(to->device, from->device, &offered));
  if (!offered) return STATUS_OK;
  DIVERT_TO_COPY_STREAM(receiving, to);
  DIVERT_TO_COPY_STREAM(sending, from);
  uint64_t *words = malloc(TEST_BYTES);
  if (!words) return NO_HOST_MEMORY();
  Status status = send_and_compare(to, from, words, passed);
  free(words);
  return status;
}

Status peer_check(Place *to, Place *from, bool *direct) {
  _Atomic Verdict *verdict = &verdicts[to->device->index][from->device->index];
  Verdict known = UNTESTED;
  bool is_first = atomic_compare_exchange_strong(verdict, &known, BEING_TESTED);
  *direct = known == DIRECT;
  if (!is_first) return STATUS_OK;
  Status status = test(to, from, direct);
  *verdict = status != STATUS_OK ? UNTESTED : *direct ? DIRECT : THROUGH_HOST;
  // With no room for the test, this copy takes the safe way.
  return status == STATUS_OUT_OF_MEMORY ? STATUS_OK : status;
}
