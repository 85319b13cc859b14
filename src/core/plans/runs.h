// Runs of equal elements in sorted lines.
#pragma once

#include "core/plans/sort.h"

// Contiguous lines, one after another.
typedef struct {
  KeyFormat format;
  int element_size;
  const void *elements;
  int64_t length;
} Sorted;

SHARED_FUNCTION uint64_t key_at(const Sorted *sorted, int64_t at) {
  const void *elements = sorted->elements;
  int size = sorted->element_size;
  return sort_key(&sorted->format, size == 4   ? ((const uint32_t *)elements)[at]
                                   : size == 8 ? ((const uint64_t *)elements)[at]
                                   : size == 2 ? ((const uint16_t *)elements)[at]
                                               : ((const uint8_t *)elements)[at]);
}

// Of the line that starts at `first`. There is no match outside the line.
SHARED_FUNCTION bool has_key(const Sorted *sorted, int64_t first, int64_t position, uint64_t key) {
  return position >= 0 && position < sorted->length && key_at(sorted, first + position) == key;
}

// Where the run that has this position and key starts.
SHARED_FUNCTION int64_t start_of_run(const Sorted *sorted, int64_t first, int64_t position,
                                     uint64_t key) {
  for (int64_t leap = 1; leap > 0;) {
    bool lands = has_key(sorted, first, position - leap, key);
    if (lands) position -= leap;
    leap = lands ? leap * 2 : leap / 2;
  }
  return position;
}

// The length of the run that ends at this position, if that is more than `to_beat`; otherwise 0.
SHARED_FUNCTION int64_t run_ending_at(const Sorted *sorted, int64_t first, int64_t position,
                                      int64_t to_beat) {
  uint64_t key = key_at(sorted, first + position);
  if (has_key(sorted, first, position + 1, key) || !has_key(sorted, first, position - to_beat, key))
    return 0;
  return position - start_of_run(sorted, first, position - to_beat, key) + 1;
}

// What stands for the element and all that equal it: 0 for both zeros, and one quiet NaN for all.
// It is a macro so that narrow elements need no wide arithmetic.
#define CANONICAL(Bits, format, element)                                 \
  (!(format)->infinity ? (element)                                       \
   : ((element) & (Bits)((format)->sign - 1)) > (Bits)(format)->infinity \
       ? (Bits)((format)->infinity | (format)->infinity >> 1)            \
   : (element) == (Bits)(format)->sign ? (Bits)0                         \
                                       : (element))
