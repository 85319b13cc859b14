// Stepping through a walk one row, its last dimension, at a time.
#pragma once

#include <stdbool.h>

#include "core/plans/walk.h"

// Starts zeroed:  Row row = {0};  do { ... } while (next_row(&row, walk));
typedef struct {
  int64_t position[MAX_RANK];
  int64_t offset[MAX_OPERANDS]; // of the row's first element in each operand
} Row;

static inline int64_t count_rows(const Walk *walk) {
  return walk->count / walk->size[walk->rank - 1];
}

static inline Row row_at(const Walk *walk, int64_t index) {
  Row row = {0};
  for (int d = walk->rank - 2; d >= 0 && index > 0; index /= walk->size[d--]) {
    row.position[d] = index % walk->size[d];
    for (int i = 0; i < MAX_OPERANDS; i++) row.offset[i] += row.position[d] * walk->stride[i][d];
  }
  return row;
}

static inline bool next_row(Row *row, const Walk *walk) {
  for (int d = walk->rank - 2; d >= 0; d--) {
    bool wraps = ++row->position[d] == walk->size[d];
    int64_t steps = wraps ? 1 - walk->size[d] : 1;
    for (int i = 0; i < MAX_OPERANDS; i++) row->offset[i] += steps * walk->stride[i][d];
    if (!wraps) return true;
    row->position[d] = 0;
  }
  return false;
}
