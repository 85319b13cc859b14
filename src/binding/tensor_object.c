#include "binding/tensor_object.h"

#include "core/base/bytes.h"

const char tensor_tag;

enum { ALWAYS_ALLOWED = 1 << 15 };

TensorObject *test_finalised_tensor(lua_State *L, int index) {
  static _Thread_local TensorObject nothing;
  return type_of(L, index) == TYPE_TENSOR ? &nothing : NULL;
}

TensorObject *push_tensor_object(lua_State *L, Module *module) {
  TensorObjects *objects = &module->tensors;
  TensorHandle *handle = lua_newuserdata(L, sizeof *handle);
  TensorObject *object = recycler_take(&objects->spare, sizeof *object);
  if (!object) check_status(L, NO_HOST_MEMORY());
  *object = (TensorObject){0}; // NOLINT(clang-analyzer-core.NullDereference)
  *handle = (TensorHandle){object, &tensor_tag};
  lua_rawgeti(L, LUA_REGISTRYINDEX, module->metatable[TYPE_TENSOR]);
  lua_setmetatable(L, -2);
  if (++objects->count - objects->fewest > larger(objects->allowance, ALWAYS_ALLOWED))
    module->session.collection_due = true;
  return object;
}

int collect_tensor_object(lua_State *L) {
  TensorHandle *handle = lua_touserdata(L, 1);
  if (!handle || lua_rawlen(L, 1) != sizeof *handle || handle->tag != &tensor_tag) {
    check_object(L, 1, TYPE_TENSOR);
    return 0;
  }
  Module *module = callee_of(L)->module;
  TensorObjects *objects = &module->tensors;
  TensorObject *object = handle->object;
  *handle = (TensorHandle){0};
  tensor_release(&object->tensor);
  recycler_give(&objects->spare, object);
  if (module->session.closed) recycler_empty(&objects->spare);
  objects->fewest = smaller(objects->fewest, --objects->count);
  return 0;
}

// As if Lua counted them: dropped ones may take as much room as its heap.
void tensor_objects_note_collection(TensorObjects *objects, size_t lua_bytes) {
  objects->fewest = objects->count;
  objects->allowance = lua_bytes / sizeof(TensorObject);
}
