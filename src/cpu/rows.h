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

// A walk that meets each of the operand's elements once, in the order of memory. Only that
// operand's strides mean anything.
static inline Walk walk_of_operand(const Walk *walk, int operand) {
  Walk own = {.count = 1, .size = {1}};
  int64_t *size = own.size, *stride = own.stride[operand];
  int count = 0;
  for (int d = 0; d < walk->rank; d++) {
    if (walk->stride[operand][d] == 0) continue;
    int at = count++;
    for (; at > 0 && stride[at - 1] < walk->stride[operand][d]; at--)
      size[at] = size[at - 1], stride[at] = stride[at - 1];
    size[at] = walk->size[d], stride[at] = walk->stride[operand][d];
    own.count *= size[at];
  }
  own.rank = 1;
  for (int d = 1; d < count; d++) {
    if (stride[own.rank - 1] == size[d] * stride[d])
      size[own.rank - 1] *= size[d];
    else
      size[own.rank++] = size[d];
    stride[own.rank - 1] = stride[d];
  }
  return own;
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
