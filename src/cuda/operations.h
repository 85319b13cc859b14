// Declares `cuda_name` for each line of core/plans/operations.h.
#pragma once

#include "core/device/backend.h"

#define DECLARE(name) extern const Operation cuda_##name;
OPERATIONS(DECLARE)
#undef DECLARE

extern const struct Compiler cuda_compiler;
extern const struct Collectives cuda_collectives;
