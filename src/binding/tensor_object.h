// What a Lua tensor is. Lua's collector runs in proportion to the bytes that it hands out, so the
// userdata is only a handle, and the tensor itself is outside Lua's heap.
#pragma once

#include "binding/call.h"
#include "core/tensor/tensor.h"

typedef struct {
  Tensor tensor;
  uint64_t values_id;         // of the storage of the values that these are the indices of; or 0
  bool took_result_of_single; // in x:add(s, y) while empty, where a later call would scale by s
} TensorObject;

// The userdata. Its tag is quicker to check than its metatable.
typedef struct {
  TensorObject *object;
  const void *tag; // the address of `tensor_tag`, until it is finalised
} TensorHandle;
extern const char tensor_tag;

// One with no storage, if the value is a tensor that has been finalised; otherwise NULL.
TensorObject *test_finalised_tensor(lua_State *L, int index);

// NULL for any other value. The tensor may have been freed.
static inline TensorObject *test_tensor_object(lua_State *L, int index) {
  const TensorHandle *handle = lua_touserdata(L, index);
  if (!handle) return NULL;
  bool is_tagged = lua_rawlen(L, index) == sizeof *handle && handle->tag == &tensor_tag;
  return is_tagged ? handle->object : test_finalised_tensor(L, index);
}

// Pushes one that is all zeros.
TensorObject *push_tensor_object(lua_State *L, Module *module);
int collect_tensor_object(lua_State *L);
// After a full collection, which has left Lua's heap with so many bytes.
void tensor_objects_note_collection(TensorObjects *objects, size_t lua_bytes);
