// Registering the internal functions that list and diagnose devices, and those of the command.
#pragma once

#include "binding/call.h"

// What lua/gpu/devices/init.lua and the doctor read.
void open_device_facts(lua_State *L);
// What the `gpu` command needs from the operating system.
void open_process(lua_State *L);
