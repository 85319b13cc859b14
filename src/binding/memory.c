#include "binding/memory.h"

#include "binding/arguments.h"
#include "binding/module.h"
#include "binding/placement.h"
#include "binding/tensor_object.h"
#include "core/device/gpus.h"
#include "core/runtime/pinned.h"

static void collect(lua_State *L) {
  Session *session = session_of(L);
  bool running = collector_is_running(L);
  lua_gc(L, LUA_GCCOLLECT, 0);
  if (!running) lua_gc(L, LUA_GCSTOP, 0); // in LuaJIT a collection restarts it
  size_t lua_bytes = (size_t)lua_gc(L, LUA_GCCOUNT, 0) << 10;
  for (int i = 0; i <= MAX_GPUS; i++)
    if (session->places[i]) place_note_collection(session->places[i], lua_bytes);
  tensor_objects_note_collection(&module_of(L)->tensors, lua_bytes);
  session->collection_due = false;
}

// LuaJIT's compiled code keeps the closures that it has inlined alive, and their tensors with them.
static void flush_compiled_code(lua_State *L) {
  int top = lua_gettop(L);
  lua_getfield(L, LUA_REGISTRYINDEX, "_LOADED");
  if (push_option(L, -1, "jit") && push_option(L, -1, "flush")) lua_pcall(L, 0, 0, 0);
  lua_settop(L, top);
}

void collect_everything(lua_State *L) {
  flush_compiled_code(L);
  collect(L);
  collect(L); // what only another object's finaliser held takes two rounds
}

static void collect_and_trim(lua_State *L) {
  Session *session = session_of(L);
  collect_everything(L);
  recycler_empty(&module_of(L)->tensors.spare);
  for (int i = 0; i <= MAX_GPUS; i++) {
    Status status = session->places[i] ? place_trim(session->places[i]) : STATUS_OK;
    // One dead GPU must not keep the other devices from their memory.
    if (status != STATUS_FAILED && status != STATUS_UNAVAILABLE) check_status(L, status);
  }
  if (!session->recording) pinned_trim();
}

void collect_if_due(lua_State *L) {
  if (CHARGES_EACH_OBJECT && collector_is_running(L)) lua_gc(L, LUA_GCSTEP, 1);
  if (session_of(L)->collection_due && collector_is_running(L)) collect(L);
}

static const char shortage_hook_key[] = "gpu.onShortOfMemory";

// (function) which drops what Lua keeps only to be quick.
static int set_shortage_hook(lua_State *L) {
  lua_settop(L, 1);
  lua_setfield(L, LUA_REGISTRYINDEX, shortage_hook_key);
  return 0;
}

static void drop_caches(lua_State *L) {
  int top = lua_gettop(L);
  lua_getfield(L, LUA_REGISTRYINDEX, shortage_hook_key);
  if (lua_isfunction(L, -1)) lua_call(L, 0, 0);
  lua_settop(L, top);
}

// Trimming waits for the device and makes later allocations slow, so it comes last.
bool make_room(lua_State *L, int attempt) {
  if (attempt == 0) collect(L);
  if (attempt == 1) drop_caches(L);
  if (attempt == 2) collect_and_trim(L);
  return attempt <= 2;
}

static int trim(lua_State *L) {
  check_no_more(L, 0);
  collect_and_trim(L);
  return 0;
}

// Asking must not start a GPU, so one that this state has not used is asked about from outside.
static void set_capacity(lua_State *L, Device *device) {
  if (device->backend->is_host || device == session_of(L)->selected ||
      session_of(L)->places[device->index] || device->used > 0) {
    Capacity capacity;
    check_status(L, device->backend->capacity(device, &capacity));
    const Place *place = session_of(L)->places[device->index];
    if (device->backend->is_host && place) capacity.reserved += place->kept;
    set_count(L, "reserved", capacity.reserved);
    set_count(L, "free", capacity.free);
    set_count(L, "total", capacity.total);
    return;
  }
  set_count(L, "reserved", 0);
  Activity activity;
  gpu_activity(device, READ_MEMORY, &activity);
  if (activity.free_memory != UNKNOWN) set_count(L, "free", (size_t)activity.free_memory);
  if (device->identity.total_memory) set_count(L, "total", device->identity.total_memory);
}

static int memory(lua_State *L) {
  check_no_more(L, 1);
  Device *device = device_or_selected(L, 1);
  lua_newtable(L);
  set_count(L, "used", device->used);
  set_count(L, "peak", device->peak);
  if (device->limit != SIZE_MAX) set_count(L, "limit", device->limit);
  set_capacity(L, device);
  return 1;
}

static int reset_peak(lua_State *L) {
  check_no_more(L, 1);
  Device *device = device_or_selected(L, 1);
  device->peak = device->used;
  return 0;
}

void open_memory(lua_State *L) {
  define_internals(L, (const Function[]){{"onShortOfMemory", set_shortage_hook}, {NULL}});
  define_functions(
      L, (const Function[]){{"memory", memory}, {"resetPeak", reset_peak}, {"trim", trim}, {NULL}});
}
