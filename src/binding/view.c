// Methods that rearrange a tensor without copying it, and `reshape`, which copies.
#include "core/tensor/view.h"

#include "binding/arguments.h"
#include "binding/module.h"
#include "binding/second_result.h"
#include "binding/subscript.h"
#include "binding/tape.h"
#include "binding/tensor.h"
#include "core/tensor/copy.h"

static int narrow(lua_State *L) {
  Tensor view = *check_tensor(L, 1);
  int dimension = check_dimension(L, 2, view.shape.rank);
  int64_t start = check_position(L, 3, &view, dimension, true),
          length = check_count(L, 4, "the length");
  check_no_more(L, 4);
  check_status(L, view_narrow(&view, dimension, start, length));
  return push_view(L, 0, &view);
}

static int select_slice(lua_State *L) {
  Tensor view = *check_tensor(L, 1);
  int dimension = check_dimension(L, 2, view.shape.rank);
  check_no_more(L, 3);
  return push_selected(L, &view, dimension, 3);
}

static int sub(lua_State *L) {
  Tensor view = *check_tensor(L, 1);
  check_no_more(L, 1 + 2 * view.shape.rank);
  for (int d = 0; 2 + 2 * d <= lua_gettop(L); d++)
    if (d < view.shape.rank) narrow_between(L, &view, d, 2 + 2 * d, 3 + 2 * d);
  return push_view(L, 0, &view);
}

static int transpose(lua_State *L) {
  Tensor view = *check_tensor(L, 1);
  int first = check_dimension(L, 2, view.shape.rank),
      second = check_dimension(L, 3, view.shape.rank);
  check_no_more(L, 3);
  view_transpose(&view, first, second);
  return push_view(L, 0, &view);
}

static int transpose_matrix(lua_State *L) {
  Tensor view = *check_tensor(L, 1);
  check_no_more(L, 1);
  if (view.shape.rank != 2)
    raise_error(L, "needs a matrix, not a %s tensor. Use :transpose(d1, d2)",
                shape_text(&view.shape).text);
  view_transpose(&view, 0, 1);
  return push_view(L, 0, &view);
}

static int permute(lua_State *L) {
  const Tensor *source = check_tensor(L, 1);
  Tensor view = *source;
  int rank = view.shape.rank, taken = 0;
  if (lua_gettop(L) - 1 != rank)
    raise_error(L, "needs all %d dimensions of a %s tensor, not %d", rank,
                shape_text(&view.shape).text, lua_gettop(L) - 1);
  for (int d = 0; d < rank; d++) {
    int from = check_dimension(L, 2 + d, rank);
    if (taken & (1 << from)) raise_error(L, "dimension %d is given twice", from + 1);
    taken |= 1 << from;
    view.shape.size[d] = source->shape.size[from];
    view.stride[d] = source->stride[from];
  }
  return push_view(L, 0, &view);
}

static int unfold(lua_State *L) {
  Tensor view = *check_tensor(L, 1);
  int dimension = check_dimension(L, 2, view.shape.rank);
  int64_t length = check_integer(L, 3, "the size"), step = check_integer(L, 4, "the step");
  check_no_more(L, 4);
  check_status(L, view_unfold(&view, dimension, length, step));
  return push_view(L, 0, &view);
}

static int unsqueeze(lua_State *L) {
  Tensor view = *check_tensor(L, 1);
  check_no_more(L, 2);
  check_status(L, view_insert_dimension(&view, check_dimension(L, 2, view.shape.rank + 1)));
  return push_view(L, 0, &view);
}

// The arguments of `([result,] source, sizes...)` and of `([result,] source, model)`.
enum { GIVEN_SIZES, GIVEN_MODEL };
typedef struct {
  int result; // 0 for a new tensor
  Tensor view;
  Shape shape;
} Reshaping;

static Reshaping check_reshaping(lua_State *L) {
  check_tensor(L, 1);
  bool modelled = call_variant(L) == GIVEN_MODEL;
  int result = test_tensor(L, modelled ? 3 : 2) != NULL;
  if (result) refuse_second_result(L, lua_gettop(L));
  if (modelled) check_no_more(L, result + 2);
  return (Reshaping){result, *check_tensor(L, result + 1),
                     modelled ? check_tensor(L, result + 2)->shape : check_sizes(L, result + 2)};
}

static int view(lua_State *L) {
  Reshaping call = check_reshaping(L);
  check_status(L, shape_infer(&call.shape, tensor_count(&call.view)));
  if (!view_reshape(&call.view, &call.shape))
    raise_error(
        L, "the strides of this %s tensor allow no %s view. Use :reshape, or :contiguous() first",
        shape_text(&call.view.shape).text, shape_text(&call.shape).text);
  return push_view(L, call.result, &call.view);
}

static int expand(lua_State *L) {
  Reshaping call = check_reshaping(L);
  for (int d = call.shape.rank - 1, own = call.view.shape.rank - 1; d >= 0 && own >= 0; d--, own--)
    if (call.shape.size[d] == -1) call.shape.size[d] = call.view.shape.size[own];
  check_status(L, shape_check(&call.shape));
  if (!view_expand(&call.view, &call.shape))
    raise_error(L, "cannot expand %s to %s: only sizes of 1 can change",
                shape_text(&call.view.shape).text, shape_text(&call.shape).text);
  return push_view(L, call.result, &call.view);
}

int push_reshaped(lua_State *L, int result_index, int source_index, const Tensor *source,
                  const Shape *shape) {
  int entry = TAPE_BEFORE(L, source, "copy", result_index, {source_index});
  Tensor *result = push_result(L, result_index);
  RUN(L, tensor_reshape(result, source, shape));
  if (entry) tape_after(L, entry, -1, 0);
  return 1;
}

static int reshape(lua_State *L) {
  Reshaping call = check_reshaping(L);
  check_status(L, shape_infer(&call.shape, tensor_count(&call.view)));
  return push_reshaped(L, call.result, call.result + 1, &call.view, &call.shape);
}

// As in Torch7, squeezing all of a tensor with one element gives a number.
static int squeeze(lua_State *L) {
  check_tensor(L, 1);
  int result = test_tensor(L, 2) != NULL;
  if (result) refuse_second_result(L, lua_gettop(L));
  Tensor squeezed = *check_tensor(L, result + 1);
  check_no_more(L, result + 2);
  int only =
      lua_isnoneornil(L, result + 2) ? -1 : check_dimension(L, result + 2, squeezed.shape.rank);
  bool to_number = tensor_count(&squeezed) == 1 && (only < 0 || squeezed.shape.rank == 1);
  for (int d = squeezed.shape.rank - 1; d >= 0; d--)
    if (squeezed.shape.size[d] == 1 && (only < 0 || only == d)) view_select(&squeezed, d, 0);
  push_view(L, result, &squeezed);
  return to_number ? push_number(L, &squeezed) : 1;
}

static int resize(lua_State *L) {
  Tensor *tensor = check_tensor(L, 1);
  if (call_variant(L) == GIVEN_MODEL) check_no_more(L, 2);
  Shape shape = call_variant(L) == GIVEN_MODEL ? check_tensor(L, 2)->shape : check_sizes(L, 2);
  RUN(L, tensor_resize(tensor, &shape));
  lua_settop(L, 1);
  return 1;
}

// Sizes and strides come as two arrays, or as Torch7's alternating numbers.
static void check_layout(lua_State *L, int first, Shape *shape, Shape *strides) {
  if (lua_istable(L, first)) {
    check_no_more(L, first + 1);
    *shape = check_size_array(L, first, "a size");
    if (!lua_isnoneornil(L, first + 1)) *strides = check_size_array(L, first + 1, "a stride");
  } else {
    check_no_more(L, first + 2 * MAX_RANK - 1);
    int index = first;
    for (; !lua_isnoneornil(L, index); index++) {
      Shape *list = (index - first) % 2 == 0 ? shape : strides;
      list->size[list->rank++] = check_integer(L, index, list == shape ? "a size" : "a stride");
    }
    check_no_more(L, index);
    if (strides->rank == shape->rank - 1) strides->size[strides->rank++] = 1;
  }
  if (strides->rank != 0 && strides->rank != shape->rank)
    raise_error(L, "got %d sizes but %d strides", shape->rank, strides->rank);
}

static int set(lua_State *L) {
  Tensor *tensor = check_tensor(L, 1);
  if (lua_gettop(L) == 1) {
    RUN(L, tensor_create(tensor, tensor_place(tensor), tensor->dtype, &(Shape){0}));
    tensor_note_rearranged(tensor);
    return 1;
  }
  Tensor source = *check_tensor(L, 2);
  if (lua_gettop(L) > 2) {
    int64_t offset = check_integer(L, 3, "the storage offset") - 1;
    Shape shape = {0}, strides = {0};
    check_layout(L, 4, &shape, &strides);
    if (lua_isnoneornil(L, 4)) {
      int64_t rest = view_of_storage(source.storage, source.dtype).shape.size[0] - offset;
      shape = (Shape){1, {rest > 0 ? rest : 0}};
    }
    check_status(L, view_set(&source, offset, &shape, strides.rank ? strides.size : NULL));
  }
  return push_view(L, 1, &source);
}

static int storage(lua_State *L) {
  Tensor *tensor = check_tensor(L, 1);
  check_no_more(L, 1);
  Tensor whole = view_of_storage(tensor->storage, tensor->dtype);
  whole.detached = tensor->detached;
  return push_view(L, 0, &whole);
}

void open_view(lua_State *L) {
  static const Function methods[] = {{"narrow", narrow},
                                     {"select", select_slice},
                                     {"sub", sub},
                                     {"transpose", transpose},
                                     {"t", transpose_matrix},
                                     {"unfold", unfold},
                                     {"resize", resize, GIVEN_SIZES},
                                     {"resizeAs", resize, GIVEN_MODEL},
                                     {"set", set},
                                     {"storage", storage},
                                     {NULL}};
  static const Function both[] = {{"view", view, GIVEN_SIZES},
                                  {"viewAs", view, GIVEN_MODEL},
                                  {"expand", expand, GIVEN_SIZES},
                                  {"expandAs", expand, GIVEN_MODEL},
                                  {"reshape", reshape, GIVEN_SIZES},
                                  {"permute", permute},
                                  {"squeeze", squeeze},
                                  {"unsqueeze", unsqueeze},
                                  {NULL}};
  define_methods(L, TYPE_TENSOR, methods);
  define_both(L, both);
}
