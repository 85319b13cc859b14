// Tensors as Lua values. Stack indices here are positive.
#pragma once

#include "binding/tensor_object.h"

// Both refuse a freed tensor; the first returns NULL for any other kind of value.
Tensor *test_tensor(lua_State *L, int index);
Tensor *check_tensor(lua_State *L, int index);

// Whatever allocates Lua memory may run a finaliser, which may free, set or resize an argument that
// has been checked already. So `push_result`, `push_packed` and RUN look again. `before` is the
// session's `changes` ahead of the allocation.
void recheck_arguments(lua_State *L, uint64_t before);

// Pushes the tensor at `index`, or with 0 a new one that has no storage yet: see
// core/tensor/result.h.
Tensor *push_result(lua_State *L, int index);
// Pushes a view, in the tensor at `index` or with 0 in a new one. Returns 1.
int push_view(lua_State *L, int index, const Tensor *view);
// The same for a copy, of as many elements. Inside gpu.grad, `source` is the value at its index.
int push_reshaped(lua_State *L, int result_index, int source_index, const Tensor *source,
                  const Shape *shape);

// Replaces the tensor at `index` with what its method `to` gives.
Tensor *convert_argument(lua_State *L, int index, Dtype dtype);

// Counts from 1, or from the end if negative; the result counts from 0.
int check_dimension(lua_State *L, int index, int rank);
// The arguments from `first` on: whole numbers, or one array of them. It does not judge the sizes.
Shape check_integers(lua_State *L, int first, const char *noun);
static inline Shape check_sizes(lua_State *L, int first) {
  return check_integers(L, first, "a size");
}
// The array at `index`. `noun` is "a size" or "a stride".
Shape check_size_array(lua_State *L, int index, const char *noun);
// Whether the value came from `x:size()` or `#x`. Torch7 tells sizes from values by their type.
bool is_size_array(lua_State *L, int index);

// Shared with buffers, which hold a Tensor too. They read the object's Type from the variant.
Tensor *check_alive(lua_State *L, int index, Type type);
int free_memory_object(lua_State *L);
int push_pointer(lua_State *L);
int push_owning_device(lua_State *L);
int push_is_pinned(lua_State *L);
int push_is_freed(lua_State *L);
// Pushes a userdata with all the elements in row-major order, and returns their address.
void *push_packed(lua_State *L, const Tensor *tensor);
// Pushes them as a string.
int push_bytes(lua_State *L, const Tensor *tensor);
