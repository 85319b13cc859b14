// Writing several elementwise steps as one program.
#pragma once

#include "core/graph/sequence.h"
#include "core/plans/fused.h"

// A step, and whether any step outside the program looks at its result.
typedef struct {
  const Step *step;
  bool is_seen;
} ProgramPart;

// False if no one pass over the elements can do what the steps do in this order.
bool program_build(FusedPlan *plan, const Sequence *sequence, const ProgramPart *parts, int count);
