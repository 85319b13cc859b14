// Devices as Lua values, and the selection.
#pragma once

#include "binding/call.h"

void open_device(lua_State *L);

// The same device is always the same Lua value.
void push_device(lua_State *L, Device *device);
// Any device spec, without selecting it. A GPU that is named for use is claimed when it starts.
Device *check_device(lua_State *L, int index);
// The selected device. With none it selects GPU 1, or raises why it cannot.
Device *selected_device(lua_State *L);
