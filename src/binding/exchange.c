// DLPack and foreign pointers. lua/gpu/exchange.lua has the functions that take a pointer.
#include <stdlib.h>

#include "binding/arguments.h"
#include "binding/module.h"
#include "binding/placement.h"
#include "binding/tensor.h"
#include "core/io/dlpack.h"

enum { LUAJIT_CDATA = 10 };

// An FFI value has been cast to `void *` by now.
static void *check_pointer(lua_State *L) {
  if (lua_type(L, 1) == LUAJIT_CDATA) return *(void *const *)lua_topointer(L, 1);
  if (!lua_islightuserdata(L, 1))
    raise_expected(L, 1, "the pointer", "a light userdata or an FFI pointer");
  return lua_touserdata(L, 1);
}

static void push_external(lua_State *L, Device *device, const ExternalMemory *external) {
  Place *place = place_on(L, device);
  Tensor *tensor = push_result(L, 0);
  RUN(L, tensor_wrap_external(tensor, place, external));
}

static int to_dlpack(lua_State *L) {
  const Tensor *tensor = check_tensor(L, 1);
  check_no_more(L, 1);
  Dlpack *exported = NULL;
  RUN(L, dlpack_export(tensor, &exported));
  lua_pushlightuserdata(L, exported);
  return 1;
}

static int from_dlpack(lua_State *L) {
  Device *device = NULL;
  ExternalMemory external;
  check_no_more(L, 1);
  check_status(L, dlpack_describe(check_pointer(L), &device, &external));
  push_external(L, device, &external);
  return 1;
}

// A lease counts its holders: Lua, and the memory. The second may let go on any thread.
static void drop_lease(void *lease) {
  if (--*(atomic_int *)lease == 0) free(lease);
}

static int collect_lease(lua_State *L) {
  atomic_int **lease = lua_touserdata(L, 1);
  if (*lease) drop_lease((void *)*lease);
  *lease = NULL;
  return 0;
}

static int is_leased(lua_State *L) {
  atomic_int **lease = lua_touserdata(L, 1);
  lua_pushboolean(L, lease && *lease && **lease > 1);
  return 1;
}

static atomic_int *push_lease(lua_State *L) {
  atomic_int **lease = (atomic_int **)lua_newuserdata(L, sizeof *lease);
  *lease = NULL;
  if (luaL_newmetatable(L, "gpu.lease")) {
    lua_pushcfunction(L, collect_lease);
    lua_setfield(L, -2, "__gc");
  }
  lua_setmetatable(L, -2);
  *lease = malloc(sizeof **lease);
  if (!*lease) check_status(L, NO_HOST_MEMORY());
  atomic_init(*lease, 1);
  return *lease;
}

// Returns the lease, and the tensor.
static int from_pointer(lua_State *L) {
  check_no_more(L, 4);
  lua_settop(L, 4);
  ExternalMemory external = {check_pointer(L), check_dtype(L, 2, "the dtype"),
                             check_size_array(L, 3, "a size"), .release = drop_lease};
  Placement placement = {0};
  read_placement(L, 4, (const char *const[]){"device", "strides", "owner", NULL}, &placement);
  Shape strides;
  if (push_option(L, 4, "strides")) {
    strides = check_size_array(L, lua_gettop(L), "a stride");
    if (strides.rank != external.shape.rank)
      raise_error(L, "there are %d sizes and %d strides", external.shape.rank, strides.rank);
    external.strides = strides.size;
  }
  atomic_int *lease = push_lease(L);
  external.owner = (void *)lease;
  push_external(L, placement.device ? placement.device : device_or_selected(L, lua_gettop(L) + 1),
                &external);
  ++*lease;
  return 2;
}

void open_exchange(lua_State *L) {
  define_methods(L, TYPE_TENSOR, (const Function[]){{"toDlpack", to_dlpack}, {NULL}});
  define_internals(L, (const Function[]){{"fromDlpack", from_dlpack},
                                         {"fromPointer", from_pointer},
                                         {"isLeased", is_leased},
                                         {NULL}});
}
