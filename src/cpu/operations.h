// Declares `cpu_name` for each line of core/plans/operations.h.
#pragma once

#include "core/device/backend.h"

#define DECLARE(name) extern const Operation cpu_##name;
OPERATIONS(DECLARE)
#undef DECLARE
