// The few differences between LuaJIT and Lua 5.1 to 5.4 that the binding meets.
#pragma once

#include <lauxlib.h>
#include <lua.h>

#if LUA_VERSION_NUM == 501
#define lua_rawlen lua_objlen
#define lua_setuservalue lua_setfenv
#define lua_absindex(L, i) ((i) > 0 || (i) <= LUA_REGISTRYINDEX ? (i) : lua_gettop(L) + (i) + 1)
#endif

#if LUA_VERSION_NUM < 503
#define lua_isinteger(L, i) ((void)(L), (void)(i), 0)
#endif

// Lua 5.1 cannot name the main thread; the one that loads the module nearly always is it.
#if LUA_VERSION_NUM == 501
#define push_main_thread(L) lua_pushthread(L)
#else
#define push_main_thread(L) lua_rawgeti(L, LUA_REGISTRYINDEX, LUA_RIDX_MAINTHREAD)
#endif

// LuaJIT answers this even to a module built with Lua 5.1's headers. Lua 5.1 itself answers -1.
#ifndef LUA_GCISRUNNING
#define LUA_GCISRUNNING 9
#endif
#define collector_is_running(L) (lua_gc(L, LUA_GCISRUNNING, 0) != 0)
