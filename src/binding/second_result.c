#include "binding/second_result.h"

#include "binding/tensor.h"

int return_values_and_indices(lua_State *L) {
  const Tensor *values = check_tensor(L, lua_gettop(L) - 1);
  TensorObject *indices = check_object(L, lua_gettop(L), TYPE_TENSOR);
  indices->values_id = values->storage->id;
  return 2;
}

static bool came_together(lua_State *L, int values_index, int indices_index) {
  const TensorObject *indices = test_object(L, indices_index, TYPE_TENSOR);
  if (!indices || !indices->values_id || indices->tensor.torch7_rules) return false;
  const Tensor *values = test_object(L, values_index, TYPE_TENSOR);
  return values && values->storage && values->storage->id == indices->values_id &&
         values != &indices->tensor && shape_equal(&values->shape, &indices->tensor.shape);
}

static _Noreturn void raise_advice(lua_State *L) {
  raise_error(L, "got both the values and the indices of a call such as max or sort, since Lua "
                 "passes on all the results of a last argument. For the values alone, put the call "
                 "in parentheses: (x:max(2)). If both are meant, pass indices:clone()");
}

void refuse_second_result(lua_State *L, int index) {
  index = lua_absindex(L, index);
  // What stands before a colon is no call's first result.
  if (index - 1 > called_as_method(L) && came_together(L, index - 1, index)) raise_advice(L);
}

void refuse_second_result_in_list(lua_State *L, int list, int length) {
  if (length < 2) return;
  lua_rawgeti(L, list, length - 1);
  lua_rawgeti(L, list, length);
  if (came_together(L, -2, -1)) raise_advice(L);
  lua_pop(L, 2);
}
