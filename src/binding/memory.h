// Keeping device memory in check with Lua's collector, which cannot see it.
#pragma once

#include "binding/call.h"

// From 5.2 on, Lua takes finalised objects for live ones, and so waits longer before each cycle.
// Charging a kilobyte for each keeps a loop of temporaries flat.
#define CHARGES_EACH_OBJECT (LUA_VERSION_NUM > 501)

// Releases every tensor that the script cannot reach.
void collect_everything(lua_State *L);
// Call before making a tensor or a buffer.
void collect_if_due(lua_State *L);
// After the `attempt`th failure for want of memory, counting from 0, does the next thing that may
// help. Returns false when nothing is left.
bool make_room(lua_State *L, int attempt);
