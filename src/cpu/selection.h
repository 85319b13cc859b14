// Finding one place of a sorted row, as a median does, without sorting it.
#pragma once

#include "core/plans/sort.h"

// The position, from 0, of the element that the plan's `first` place would have. `room` holds twice
// as many keys as the row has elements.
int64_t select_position(const SortPlan *plan, const void *row, uint64_t *room);
