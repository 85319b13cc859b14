// The first largest or smallest element of each line, and its position, in one pass along it.
#pragma once

#include "core/plans/reduce.h"

// For a FOLD_EXTREME that has one result for each line.
void find_extremes_along(const ReducePlan *plan);
