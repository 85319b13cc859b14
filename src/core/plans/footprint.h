// Whether two strided views may share a byte.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// The bytes that a view may touch: runs of `width`, each `pitch` after the last.
typedef struct {
  uintptr_t start, end, pitch, width;
} Footprint;

// Slices of one tensor interleave without sharing an element.
static inline bool are_apart(const Footprint *a, const Footprint *b) {
  if (a->end <= b->start || b->end <= a->start) return true;
  if (a->pitch != b->pitch || a->pitch == 0) return false;
  const Footprint *first = a->start < b->start ? a : b, *second = first == a ? b : a;
  uintptr_t shift = (second->start - first->start) % a->pitch;
  return shift >= first->width && shift + second->width <= a->pitch;
}
