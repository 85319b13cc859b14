// What include/gpu.h declares. Each call runs protected, so a host needs no lua_pcall around it.
#include "include/gpu.h"

#include <string.h>

#include "binding/placement.h"
#include "binding/tensor.h"
#include "core/tensor/external_memory.h"

typedef struct {
  const gpu_Tensor *given;
  gpu_Tensor *described;
  void (*release)(void *owner);
  void *owner;
} Request;

// Both of these get the request first.
static int push_tensor(lua_State *L) {
  const Request *request = lua_touserdata(L, 1);
  const gpu_Tensor *given = request->given;
  ExternalMemory external = {given->data,   .shape = {given->rank}, given->stride,
                             given->stream, request->release,       request->owner};
  if (!given->dtype || !dtype_from_name(given->dtype, &external.dtype))
    raise_error(L, "there is no dtype '%.40s'. gpu.h lists them",
                given->dtype ? given->dtype : "(NULL)");
  if (given->rank < 0 || given->rank > MAX_RANK)
    raise_error(L, "the rank must be from 0 to %d, not %d", MAX_RANK, given->rank);
  if (given->rank > 0 && !given->size) raise_error(L, "the sizes cannot be NULL");
  for (int d = 0; d < given->rank; d++) external.shape.size[d] = given->size[d];

  Device *device = NULL;
  check_status(L, device_from_ordinal(given->device, &device));
  Place *place = place_on(L, device);
  Tensor *tensor = push_result(L, 0);
  RUN(L, tensor_wrap_external(tensor, place, &external));
  return 1;
}

static int to_tensor(lua_State *L) {
  const Request *request = lua_touserdata(L, 1);
  bool is_buffer = test_object(L, 2, TYPE_BUFFER);
  const Tensor *tensor = is_buffer ? check_alive(L, 2, TYPE_BUFFER) : test_tensor(L, 2);
  if (!tensor) raise_error(L, "needs a tensor or a buffer, not a %s value", type_noun(L, 2));
  RUN(L, storage_expose(tensor->storage));
  Place *place = tensor_place(tensor);
  *request->described = (gpu_Tensor){.data = tensor_data(tensor),
                                     .device = device_ordinal(place->device),
                                     .dtype = dtype_name(tensor->dtype),
                                     .rank = tensor->shape.rank,
                                     .size = tensor->shape.size,
                                     .stride = tensor->stride,
                                     .stream = place->current->handle};
  return 0;
}

static const Function entries[] = {
    {"gpu_push_tensor", push_tensor}, {"gpu_to_tensor", to_tensor}, {NULL}};

void open_embedding(lua_State *L) { define_for_hosts(L, entries); }

// Takes an entry and its arguments. The module is opened first, if no script has required it.
static int dispatch(lua_State *L) {
  const Function *entry = lua_touserdata(L, 1);
  luaopen_gpu_native(L);
  lua_pop(L, 1);
  lua_getfield(L, LUA_REGISTRYINDEX, entry->name);
  lua_replace(L, 1);
  lua_call(L, lua_gettop(L) - 1, LUA_MULTRET);
  return lua_gettop(L);
}

static void prepare(lua_State *L, const Function *entry, Request *request) {
  luaL_checkstack(L, 4, entry->name);
  lua_pushcfunction(L, dispatch);
  lua_pushlightuserdata(L, (void *)entry);
  lua_pushlightuserdata(L, request);
}

int gpu_push_tensor(lua_State *L, const gpu_Tensor *tensor, void (*release)(void *owner),
                    void *owner) {
  Request request = {.given = tensor, .release = release, .owner = owner};
  prepare(L, &entries[0], &request);
  return lua_pcall(L, 2, 1, 0);
}

int gpu_to_tensor(lua_State *L, int index, gpu_Tensor *tensor) {
  Request request = {.described = tensor};
  bool exists = !lua_isnone(L, index);
  index = lua_absindex(L, index);
  prepare(L, &entries[1], &request);
  if (exists) lua_pushvalue(L, index);
  return lua_pcall(L, 2 + exists, 0, 0);
}

static int preload(lua_State *L) {
  const char *folder = *(const char **)lua_touserdata(L, 1);
  if (folder && strpbrk(folder, ";?"))
    return luaL_error(L, "gpu_preload: Lua cannot search a folder with ; or ? in its name: %s",
                      folder);
  lua_getglobal(L, "package");
  if (!lua_istable(L, -1))
    return luaL_error(L,
                      "gpu_preload: this state has no package library. Call luaL_openlibs first");
  lua_getfield(L, 2, "preload");
  lua_pushcfunction(L, luaopen_gpu_native);
  lua_setfield(L, -2, "gpu.native");
  if (!folder) return 0;
  lua_pushfstring(L, "%s/?.lua;%s/?/init.lua;", folder, folder);
  lua_getfield(L, 2, "path");
  lua_concat(L, 2);
  lua_setfield(L, 2, "path");
  return 0;
}

int gpu_preload(lua_State *L, const char *lua_folder) {
  luaL_checkstack(L, 2, "gpu_preload");
  lua_pushcfunction(L, preload);
  lua_pushlightuserdata(L, &lua_folder);
  return lua_pcall(L, 1, 0, 0);
}
