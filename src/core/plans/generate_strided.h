// Random numbers for a tensor that is not contiguous. Each gets what its row-major position would.
#pragma once

#include "core/plans/generate.h"
#include "core/plans/walk.h"

// The walk's operands. The first has no data, and orders it.
enum { GENERATED_POSITION, GENERATED_TARGET };

typedef struct {
  GeneratePlan samples; // with no chances
  Walk walk;
} StridedGeneratePlan;
