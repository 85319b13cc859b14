// Sorting one row whose positions are not wanted. Its keys alone take a fraction of the room.
#pragma once

#include "core/plans/sort.h"

static inline int bit_length(uint64_t value) { return value ? 64 - __builtin_clzll(value) : 0; }

static inline bool sorts_keys_alone(const SortPlan *plan) {
  return plan->keys_only && plan->length <= UINT32_MAX;
}

// The plan's indices serve as scratch.
void sort_keys_alone(const SortPlan *plan);
