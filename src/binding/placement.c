#include "binding/placement.h"

#include "binding/arguments.h"
#include "binding/device.h"
#include "binding/tensor.h"
#include "core/tensor/result.h"

const char *const tensor_options[] = {"dtype", "device", "pinned", NULL};

void read_placement(lua_State *L, int index, const char *const *allowed, Placement *placement) {
  int top = lua_gettop(L);
  if (index > top) return;
  check_options(L, index, allowed);
  if (push_option(L, index, "dtype")) placement->dtype = check_dtype(L, -1, "option 'dtype'");
  if (push_option(L, index, "pinned")) placement->pinned = check_boolean(L, -1, "option 'pinned'");
  if (push_option(L, index, "device")) placement->device = check_device(L, lua_gettop(L));
  lua_settop(L, top);
}

static void drop_trailing_nils(lua_State *L) {
  while (lua_gettop(L) > 0 && lua_isnil(L, -1)) lua_pop(L, 1);
}

Placement take_placement(lua_State *L, Dtype default_dtype) {
  if (!called_as_method(L) && !test_object(L, 1, TYPE_TENSOR))
    return take_options(L, default_dtype);
  drop_trailing_nils(L);
  Tensor *given = check_tensor(L, 1);
  return (Placement){given, given->dtype, tensor_place(given)->device, .first = 2};
}

Placement take_options(lua_State *L, Dtype default_dtype) {
  drop_trailing_nils(L);
  Placement placement = {.dtype = default_dtype, .first = 1};
  int last = lua_gettop(L);
  if (last > 0 && lua_istable(L, last) && lua_rawlen(L, last) == 0) {
    read_placement(L, last, tensor_options, &placement);
    lua_pop(L, 1);
  }
  return placement;
}

void create_placed(lua_State *L, const Placement *placement, const Shape *shape, Tensor *owned) {
  check_status(L, shape_check(shape));
  Device *device = placement->device ? placement->device : selected_device(L);
  Device *pinned_by = NULL;
  if (placement->pinned) {
    // Pinned memory is the CPU's, locked by a GPU in use. With none it stays ordinary.
    Device *locker = device->backend->is_host ? session_of(L)->selected : device;
    pinned_by = locker && !locker->backend->is_host ? locker : NULL;
    device = device_cpu();
  }
  Place *place = place_on(L, device);
  RUN(L, tensor_create_pinned(owned, place, pinned_by, placement->dtype, shape));
}

Tensor *push_placed(lua_State *L, const Placement *placement, const Shape *shape) {
  Tensor *tensor = push_result(L, placement->given ? 1 : 0);
  if (placement->given)
    RUN(L, result_resize(tensor, shape));
  else
    create_placed(L, placement, shape, tensor);
  return tensor;
}

Device *device_or_selected(lua_State *L, int index) {
  return lua_isnoneornil(L, index) ? selected_device(L) : check_device(L, index);
}

Place *place_on(lua_State *L, Device *device) {
  Place *place = NULL;
  RUN(L, session_place(session_of(L), device, &place));
  return place;
}
