// The CUDA source of a fused elementwise program. Sizes, strides and numbers are its kernel's
// parameters, so one kernel serves every shape with the same layout.
#pragma once

#include "core/plans/fused.h"

enum { FUSED_THREADS = 256 };
#define FUSED_ENTRY "fused"

// A thread takes `packs` runs of `lanes` elements.
typedef struct {
  int packs, lanes;
} FusedLayout;

// The parameters are the count and the sizes; each operand's address and strides; and for each map
// its scale and then the inputs that are numbers. The caller frees it. NULL if there is no memory.
char *fused_source(const FusedPlan *plan, FusedLayout layout);

// Whether the map has a number for that input.
bool takes_number(const Instruction *instruction, int input);
