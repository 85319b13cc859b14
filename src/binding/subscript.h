// Positions in a tensor, as Lua gives them: from 1, or from the end if negative.
#pragma once

#include "binding/call.h"
#include "core/tensor/tensor.h"

// The result counts from 0. The start of a range, which may be empty, may be one past the end.
int64_t check_position(lua_State *L, int index, const Tensor *tensor, int dimension,
                       bool starts_range);
// Narrows the view to the positions at two places on the stack, both included.
void narrow_between(lua_State *L, Tensor *view, int dimension, int first_index, int last_index);

// These return 1. Selecting from a vector gives a number.
int push_selected(lua_State *L, Tensor *view, int dimension, int position_index);
// A number; or where that stays on the device (binding/tape.h), a copy of the tensor.
int push_number(lua_State *L, const Tensor *single);
int push_element(lua_State *L, const Tensor *single);
// Calls a method of the first argument with this call's arguments. Returns 1.
int forward_to(lua_State *L, const char *method);
