#include "cpu/selection.h"

#include <string.h>

#include "core/base/counts.h"
#include "cpu/key_sort.h"
#include "cpu/vectors.h"

enum { MOST_DIGIT_BITS = 11, RUN = 32 };

// Keeps the keys whose top differing digit is that of the one at `*place`, and leaves its place
// among them. It returns how many they are.
INLINED int64_t keep_digit(uint64_t *to, const uint64_t *from, int64_t count, uint64_t differing,
                           int64_t *place) {
  const int top = bit_length(differing),
            bits = (int)least(least(top, bit_length(count)), MOST_DIGIT_BITS), shift = top - bits;
  const uint64_t last = (1U << bits) - 1;
  int64_t counts[1 << MOST_DIGIT_BITS], kept = 0;
  memset(counts, 0, sizeof *counts << bits);
  for (int64_t i = 0; i < count; i++) counts[from[i] >> shift & last]++;
  uint64_t digit = 0;
  while (*place >= counts[digit]) *place -= counts[digit++];
  // With no branch to mispredict.
  for (int64_t i = 0; i < count; i++) {
    const uint64_t key = from[i];
    to[kept] = key;
    kept += (key >> shift & last) == digit;
  }
  return kept;
}

INLINED uint64_t differing_bits(const uint64_t *keys, int64_t count) {
  uint64_t differing = 0;
  for (int64_t i = 0; i < count; i++) differing |= keys[i] ^ keys[0];
  return differing;
}

// After `skipped` others of the same key; or `count` if there is none.
INLINED int64_t find_key(const uint64_t *keys, int64_t count, uint64_t key, int64_t skipped) {
  int64_t at = 0;
  for (; at + RUN <= count; at += RUN) {
    int64_t equal = 0;
    for (int i = 0; i < RUN; i++) equal += keys[at + i] == key;
    if (equal > skipped) break;
    skipped -= equal;
  }
  for (; at < count; at++) {
    skipped -= keys[at] == key;
    if (skipped < 0) break;
  }
  return at;
}

VECTORIZED(find_place, (const SortPlan *plan, const void *row, uint64_t *keys, int64_t *position),
           (plan, row, keys, position)) {
  const KeyFormat format = plan->format;
  const int64_t length = plan->length;
#define KEYS_IF(Bits)                     \
  if (plan->element_size == sizeof(Bits)) \
  SIMD for (int64_t i = 0; i < length; i++) keys[i] = sort_key(&format, ((const Bits *)row)[i])
  KEYS_IF(uint8_t);
  KEYS_IF(uint16_t);
  KEYS_IF(uint32_t);
  KEYS_IF(uint64_t);
  if (format.nan_wins && (*position = find_key(keys, length, 0, 0)) < length) return;
  const uint64_t *left = keys;
  int64_t count = length, place = plan->first;
  for (uint64_t differing; (differing = differing_bits(left, count)); left = keys + length)
    count = keep_digit(keys + length, left, count, differing, &place);
  *position = find_key(keys, length, left[0], place);
}

int64_t select_position(const SortPlan *plan, const void *row, uint64_t *room) {
  int64_t position;
  find_place(plan, row, room, &position);
  return position;
}
