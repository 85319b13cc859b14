#include "cpu/key_sort.h"

#include <string.h>

#include "core/base/counts.h"
#include "cpu/vectors.h"

enum { MOST_INSERTED = 48, PASSES = 3, MOST_DIGIT_BITS = 11 };

static void counts_to_starts(uint32_t *counts, int digits) {
  for (uint32_t digit = 0, total = 0; digit < (uint32_t)digits; digit++) {
    total += counts[digit];
    counts[digit] = total - counts[digit];
  }
}

// Up to three digits from the top of what differs tell most keys apart. Those that they do not are
// then neighbours, and are sorted in turn. It returns the array in which the keys end up.
#define DEFINE_SORT(name, Key)                                                                   \
  static __attribute__((noinline)) Key *name(Key *keys, Key *spare, int64_t length) {            \
    if (length <= MOST_INSERTED) {                                                               \
      for (int64_t i = 1, at; i < length; i++) {                                                 \
        const Key key = keys[i];                                                                 \
        for (at = i; at > 0 && keys[at - 1] > key; at--) keys[at] = keys[at - 1];                \
        keys[at] = key;                                                                          \
      }                                                                                          \
      return keys;                                                                               \
    }                                                                                            \
    Key differing = 0;                                                                           \
    for (int64_t i = 0; i < length; i++) differing |= keys[i] ^ keys[0];                         \
    if (differing == 0) return keys;                                                             \
    const int top = bit_length(differing), lowest = __builtin_ctzll(differing),                  \
              bits = (int)least(bit_length(length), MOST_DIGIT_BITS),                            \
              shift = top - PASSES * bits > lowest ? top - PASSES * bits : lowest;               \
    const Key last = ((Key)1 << bits) - 1;                                                       \
    uint32_t starts[PASSES][1 << MOST_DIGIT_BITS];                                               \
    for (int pass = 0; pass < PASSES; pass++) memset(starts[pass], 0, sizeof(uint32_t) << bits); \
    for (int64_t i = 0; i < length; i++) {                                                       \
      const Key key = keys[i] >> shift;                                                          \
      starts[0][key & last]++, starts[1][key >> bits & last]++,                                  \
          starts[2][key >> 2 * bits & last]++;                                                   \
    }                                                                                            \
    for (int pass = 0, below = shift; below < top; pass++, below += bits) {                      \
      Key *from = keys;                                                                          \
      uint32_t *next = starts[pass];                                                             \
      counts_to_starts(next, 1 << bits);                                                         \
      keys = spare, spare = from;                                                                \
      for (int64_t i = 0; i < length; i++) {                                                     \
        const Key key = from[i];                                                                 \
        Key *place = keys + next[key >> below & last]++;                                         \
        prefetch(place, CACHE_LINE);                                                             \
        *place = key;                                                                            \
      }                                                                                          \
    }                                                                                            \
    for (int64_t start = 0, end = 1; shift > lowest && start < length; start = end++) {          \
      while (end < length && (keys[end] ^ keys[start]) >> shift == 0) end++;                     \
      if (end - start > 1 && name(keys + start, spare, end - start) == spare)                    \
        memcpy(keys + start, spare, (end - start) * sizeof(Key));                                \
    }                                                                                            \
    return keys;                                                                                 \
  }
DEFINE_SORT(sort_narrow, uint32_t)
DEFINE_SORT(sort_wide, uint64_t)

#define SORT_IF(Bits, Key, sort, spare)                                                       \
  if (plan->element_size == sizeof(Bits)) {                                                   \
    const Bits *source = plan->source;                                                        \
    Bits *values = plan->values;                                                              \
    Key *keys = (void *)plan->indices;                                                        \
    SIMD for (int64_t i = 0; i < length; i++) keys[i] = (Key)sort_key(&format, source[i]);    \
    keys = sort(keys, spare, length);                                                         \
    SIMD for (int64_t i = 0; i < length; i++) values[i] = (Bits)element_of(&format, keys[i]); \
  }

INLINED uint64_t element_of(const KeyFormat *format, uint64_t key) {
  uint64_t element;
  element_of_key(format, key, &element);
  return element;
}

VECTORIZED(sort_elements, (const SortPlan *plan), (plan)) {
  const KeyFormat format = plan->format;
  const int64_t length = plan->length;
  SORT_IF(uint8_t, uint32_t, sort_narrow, keys + length)
  SORT_IF(uint16_t, uint32_t, sort_narrow, keys + length)
  SORT_IF(uint32_t, uint32_t, sort_narrow, keys + length)
  SORT_IF(uint64_t, uint64_t, sort_wide, values)
}

void sort_keys_alone(const SortPlan *plan) { sort_elements(plan); }
