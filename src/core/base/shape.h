// The sizes of a tensor. As in Torch7, a tensor with no dimensions has no elements.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "core/base/rank.h"
#include "core/base/status.h"
#include "core/base/text.h"

typedef struct {
  int rank;
  int64_t size[MAX_RANK];
} Shape;

// No count of elements or bytes, nor any offset, can overflow below this.
#define MAX_ELEMENTS ((int64_t)1 << 59)

static inline int64_t shape_count(const Shape *shape) {
  int64_t count = shape->rank > 0;
  for (int d = 0; d < shape->rank; d++) count *= shape->size[d];
  return count;
}

static inline bool shape_equal(const Shape *a, const Shape *b) {
  if (a->rank != b->rank) return false;
  for (int d = 0; d < a->rank; d++)
    if (a->size[d] != b->size[d]) return false;
  return true;
}

// Whether repeating dimensions of size 1, and adding leading ones, leads from one to the other.
static inline bool shape_expands(const Shape *from, const Shape *to) {
  int added = to->rank - from->rank;
  if (added < 0 || (from->rank == 0 && added > 0)) return false;
  for (int d = 0; d < from->rank; d++)
    if (from->size[d] != to->size[added + d] && from->size[d] != 1) return false;
  return true;
}

// Refuses negative sizes, and more than MAX_ELEMENTS.
Status shape_check(const Shape *shape);
// Replaces a size of -1 so that the shape has `count` elements, and refuses any other count.
Status shape_infer(Shape *shape, int64_t count);
Text shape_text(const Shape *shape); // "2x3", or "empty"
