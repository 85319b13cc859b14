// `tensor[...]`, for reading and for assigning.
#include "binding/subscript.h"

#include <inttypes.h>

#include "binding/arguments.h"
#include "binding/module.h"
#include "binding/tape.h"
#include "binding/tensor.h"
#include "core/ops/map.h"
#include "core/tensor/copy.h"
#include "core/tensor/view.h"

static int64_t read_position(lua_State *L, int index, const Tensor *tensor, int dimension,
                             int64_t lowest, int64_t beyond) {
  if (dimension >= tensor->shape.rank) raise_error(L, "an empty tensor has no positions");
  int64_t given = check_integer(L, index, "a position"), size = tensor->shape.size[dimension];
  int64_t position = given < 0 ? given + size : given - 1;
  if (position < (given < 0 ? 0 : lowest) || position >= size + beyond)
    raise_error(L, "position %" PRId64 " is out of range for dimension %d of a %s tensor%s", given,
                dimension + 1, shape_text(&tensor->shape).text,
                given == 0 ? ": positions count from 1" : "");
  return position;
}

int64_t check_position(lua_State *L, int index, const Tensor *tensor, int dimension,
                       bool starts_range) {
  return read_position(L, index, tensor, dimension, 0, starts_range);
}

void narrow_between(lua_State *L, Tensor *view, int dimension, int first_index, int last_index) {
  int64_t first = check_position(L, first_index, view, dimension, true),
          last = read_position(L, last_index, view, dimension, -1, 0);
  if (last < first - 1)
    raise_error(L, "the range from %s to %s runs backwards", value_text(L, first_index).text,
                value_text(L, last_index).text);
  check_status(L, view_narrow(view, dimension, first, last - first + 1));
}

int push_element(lua_State *L, const Tensor *single) {
  Scalar value;
  RUN(L, tensor_read_scalar(single, &value));
  push_scalar(L, single->dtype, value);
  return 1;
}

int push_number(lua_State *L, const Tensor *single) {
  if (!stays_on_device(single)) return push_element(L, single);
  push_view(L, 0, single);
  call_method(L, "clone", 1);
  return return_for_number(L);
}

int push_selected(lua_State *L, Tensor *view, int dimension, int position_index) {
  bool is_element = view->shape.rank == 1;
  check_status(
      L, view_select(view, dimension, check_position(L, position_index, view, dimension, false)));
  return is_element ? push_number(L, view) : push_view(L, 0, view);
}

// The entry on top of the stack is {}, {position}, {first, last} or {first, last, step}.
static void apply_range(lua_State *L, Tensor *view, int dimension) {
  int range = lua_gettop(L);
  int64_t length = check_array(L, range, "a range");
  // Torch7 would ignore a step.
  if (length > (view->torch7_rules ? 2 : 3))
    raise_error(L, "a range is {}, {position} or {first, last%s}, not a table of %" PRId64,
                view->torch7_rules ? "" : " [, step]", length);
  if (length == 0) return;
  lua_rawgeti(L, range, 1);
  lua_rawgeti(L, range, length == 1 ? 1 : 2);
  if (length < 3) {
    narrow_between(L, view, dimension, range + 1, range + 2);
  } else {
    lua_rawgeti(L, range, 3);
    int64_t step = check_integer(L, -1, "the step of a range");
    if (step < 1) raise_expected(L, -1, "the step of a range", "at least 1");
    narrow_between(L, view, dimension, range + 1, range + 2);
    view_step(view, dimension, step);
  }
  lua_settop(L, range);
}

// Applies the subscript at index 2, and returns whether it names one element by numbers alone.
static bool apply_subscript(lua_State *L, Tensor *view) {
  int rank = view->shape.rank, picked = 0;
  if (lua_type(L, 2) == LUA_TNUMBER) {
    check_status(L, view_select(view, 0, check_position(L, 2, view, 0, false)));
    return rank == 1;
  }
  if (!lua_istable(L, 2))
    raise_expected(L, 2, "the subscript", "a number, a table, a mask or indices");
  int64_t count = check_array(L, 2, "the subscript");
  if (count > rank)
    raise_error(L, "a %s tensor has no dimension %d", shape_text(&view->shape).text, rank + 1);
  for (int d = 0; d < count; d++) {
    lua_rawgeti(L, 2, d + 1);
    if (lua_istable(L, -1)) {
      apply_range(L, view, d);
    } else {
      check_status(L, view_narrow(view, d, check_position(L, -1, view, d, false), 1));
      picked |= 1 << d;
    }
    lua_pop(L, 1);
  }
  // Dimensions go only now, so that errors name the ones that the user counts.
  for (int d = rank - 1; d >= 0; d--)
    if (picked & (1 << d)) check_status(L, view_select(view, d, 0));
  return rank > 0 && picked == (1 << rank) - 1;
}

int forward_to(lua_State *L, const char *method) {
  lua_getfield(L, 1, method);
  lua_insert(L, 1);
  lua_call(L, lua_gettop(L) - 1, 1);
  return 1;
}

// Whether a tensor in brackets is a mask; if not, it holds indices.
static bool check_is_mask(lua_State *L, const Tensor *key, const Tensor *indexed) {
  if (dtype_is_float(key->dtype))
    raise_error(L,
                "a tensor in brackets is a uint8 mask or int64 or int32 indices, not %s. For "
                "indices convert it with :long(); for a mask compare it, as in :ne(0)",
                dtype_name(key->dtype));
  if (key->dtype != DTYPE_UINT8) return false;
  if (!shape_equal(&key->shape, &indexed->shape))
    raise_error(L,
                "a mask in brackets must have the tensor's sizes, %s, not %s. To pick rows use "
                "x[mask:nonzero():view(-1)]; to repeat a mask, mask:expandAs(x)",
                shape_text(&indexed->shape).text, shape_text(&key->shape).text);
  return true;
}

// Calls x:method(1, indices [, value]).
static int forward_along_first(lua_State *L, const Tensor *indexed, const char *method) {
  if (indexed->shape.rank == 0) raise_error(L, "an empty tensor has no positions");
  lua_pushinteger(L, 1);
  lua_insert(L, 2);
  return forward_to(L, method);
}

static int get(lua_State *L) {
  if (lua_type(L, 2) == LUA_TSTRING) { // only where a host's script has not required "gpu"
    push_methods(L, TYPE_TENSOR);
    lua_getfield(L, -1, lua_tostring(L, 2));
    return 1;
  }
  Tensor view = *check_tensor(L, 1);
  const Tensor *key = test_tensor(L, 2);
  if (key)
    return check_is_mask(L, key, &view) ? forward_to(L, "maskedSelect")
                                        : forward_along_first(L, &view, "index");
  return apply_subscript(L, &view) ? push_number(L, &view) : push_view(L, 0, &view);
}

static int assign(lua_State *L) {
  Tensor view = *check_tensor(L, 1);
  const Tensor *key = test_tensor(L, 2), *source = test_tensor(L, 3);
  if (!source && lua_type(L, 3) != LUA_TNUMBER)
    raise_expected(L, 3, "the value", "a number or a tensor");
  if (key)
    return check_is_mask(L, key, &view)
               ? forward_to(L, source && tensor_count(source) != 1 ? "maskedCopy" : "maskedFill")
               : forward_along_first(L, &view, source ? "indexCopy" : "indexFill");
  apply_subscript(L, &view);
  int entry = 0, target = lua_gettop(L) + 1;
  if (autograd_of(&view)->recording) {
    push_view(L, 0, &view);
    entry = tape_before(L, &(TapeCall){"copy", target, {3}});
  }
  RUN(L, source ? tensor_copy(&view, source) : tensor_fill(&view, check_scalar(L, 3, "the value")));
  if (entry) tape_after(L, entry, target, 0);
  return 0;
}

void open_subscript(lua_State *L) {
  define_methods(L, TYPE_TENSOR,
                 (const Function[]){{"__index", get}, {"__newindex", assign}, {NULL}});
}
