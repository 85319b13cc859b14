// Sorting contiguous rows, stably, and keeping a stretch of each.
#pragma once

#include "core/plans/shared.h"

#include <stdbool.h>
#include <stdint.h>

// How an element's bits become an unsigned key, so that one sort serves every dtype and direction.
typedef struct {
  uint64_t sign;     // the sign bit, if there is one
  uint64_t infinity; // its bits, for a floating dtype
  uint64_t ceiling;  // if not 0, the elements are indices, and those above it or negative are equal
  uint64_t flip;     // every bit of a key to descend; otherwise none
  int bits;          // in a key
  bool nan_wins;     // NaN has the key 0, and a row's first NaN is kept in place of any element
} KeyFormat;

typedef struct {
  KeyFormat format;
  int element_size;
  int64_t rows, length;
  int64_t first, kept; // the places in each sorted row that are written out
  const void *source;
  void *values;     // rows × kept, or NULL
  int64_t *indices; // rows × kept, counting from 1
  bool keys_only;   // of one whole row: indices may stay unwritten, and equal values swap
} SortPlan;

// NaNs are equal, and above every number. The two zeros are equal.
SHARED_FUNCTION uint64_t sort_key(const KeyFormat *format, uint64_t element) {
  uint64_t sign = format->sign, magnitude = element & (sign - 1), key = element ^ sign;
  if (format->ceiling)
    key = element < format->ceiling && element < sign ? element : format->ceiling;
  else if (format->infinity && magnitude > format->infinity)
    key = format->nan_wins ? 0 : sign + format->infinity + 1;
  else if (format->infinity && element & sign)
    key = sign - magnitude;
  return key ^ format->flip;
}

// Which place of a sorted row is written out for `place`, given the row's first key.
SHARED_FUNCTION int64_t sorted_place(const KeyFormat *format, uint64_t first_key, int64_t place) {
  return format->nan_wins && first_key == 0 ? 0 : place;
}

// The reverse of `sort_key`. It returns false for a key that several elements share.
SHARED_FUNCTION bool element_of_key(const KeyFormat *format, uint64_t key, uint64_t *element) {
  uint64_t sign = format->sign;
  key ^= format->flip;
  if (format->ceiling) {
    *element = key;
    return key < format->ceiling;
  }
  *element = format->infinity && key < sign ? (sign - key) | sign : key ^ sign;
  return !format->infinity || (key != 0 && key != sign && key <= sign + format->infinity);
}
