// Detecting indices that were passed on by accident.
//
// Lua passes every result of a call that ends a list of arguments. So gpu.csub(x, x:max(2)) is
// given x, the values and the indices, which also spells "write values less indices into x".
#pragma once

#include "binding/call.h"

// Notes that the two tensors on top of the stack are one call's values and indices. Returns 2.
int return_values_and_indices(lua_State *L);
// Raises the advice to write (x:max(2)), if the value at `index` is the indices that came with the
// one before it. For callers that have no use for it, or would mean something else without it.
void refuse_second_result(lua_State *L, int index);
// The same for the last entry of a list.
void refuse_second_result_in_list(lua_State *L, int list, int length);
