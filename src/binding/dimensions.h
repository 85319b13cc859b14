// Reading sets of dimensions.
#pragma once

#include "binding/call.h"
#include "core/ops/dimensions.h"

// A dimension that is not yet in the set, and joins it.
int check_new_dimension(lua_State *L, int index, int rank, Dimensions *set);
// A dimension, or a list of them.
Dimensions check_dimensions(lua_State *L, int index, int rank);
