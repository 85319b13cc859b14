// Where a new tensor or buffer goes: the options `dtype`, `device` and `pinned`.
#pragma once

#include "binding/call.h"
#include "core/tensor/tensor.h"

typedef struct {
  Tensor *given; // the tensor to fill instead, as in `gpu.zeros(result, 2, 3)` or `x:zeros(2, 3)`
  Dtype dtype;
  Device *device; // NULL for the selected one
  bool pinned;
  int first; // where the constructor's own arguments start
} Placement;

extern const char *const tensor_options[];

// The value at `index` is nil or the options.
void read_placement(lua_State *L, int index, const char *const *allowed, Placement *placement);
// For a constructor: notes a leading tensor, and takes trailing options off the stack.
Placement take_placement(lua_State *L, Dtype default_dtype);
Placement take_options(lua_State *L, Dtype default_dtype); // the second step alone
// Pushes a new tensor with undefined contents, or the given one resized.
Tensor *push_placed(lua_State *L, const Placement *placement, const Shape *shape);
void create_placed(lua_State *L, const Placement *placement, const Shape *shape, Tensor *owned);

Device *device_or_selected(lua_State *L, int index);
Place *place_on(lua_State *L, Device *device);
