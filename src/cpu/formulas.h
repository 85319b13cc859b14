// The formulas of MAP_OPS, over packed elements.
#pragma once

#include "core/plans/map.h"

typedef struct {
  int inputs;
  bool compares;
  int cost; // in copies of its result
} Formula;
Formula formula_of(MapOp op);

// `data` has the result, which is uint8 for a comparison, and the inputs. All are of `dtype`, which
// is not a 16-bit one. An input that the plan has as a number is that number repeated, and one that
// the formula lacks is not read.
void apply_formula(const MapPlan *plan, Dtype dtype, void *const data[MAX_OPERANDS], int64_t count);
