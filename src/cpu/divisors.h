// Looking for an integer division by 0, or reversed bounds, before any element is written.
#pragma once

#include "core/plans/fault.h"
#include "core/plans/map.h"

// Raises the fault if there is one. Only for a plan for which `map_may_fault`.
bool operands_are_sound(const MapPlan *plan, Fault *fault);
