// Elementwise operators, for the parts of the binding that share one.
#pragma once

#include "binding/call.h"
#include "core/ops/map.h"

// Pushes a new tensor made from `a` and `b`, which are the first two arguments. Returns 1.
int push_operation(lua_State *L, MapOp op, MapInput a, MapInput b);
