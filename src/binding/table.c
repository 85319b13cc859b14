// Tensors from and to nested Lua tables.
#include <inttypes.h>

#include "binding/arguments.h"
#include "binding/module.h"
#include "binding/placement.h"
#include "binding/subscript.h"
#include "binding/tensor.h"
#include "core/tensor/copy.h"

// LuaJIT's longest array. Rows count too, so that {2^40, 0} is refused like {2^40}.
enum { MAX_ENTRIES = 1 << 27 };

typedef struct {
  Shape shape;
  Dtype dtype;
  char *next; // in the packed elements
  int64_t position[MAX_RANK];
} Cursor;

static void check_fits_tables(lua_State *L, const Shape *shape) {
  int64_t entries = 1;
  for (int d = 0; d < shape->rank && shape->size[d] > 0; d++) {
    if (shape->size[d] > MAX_ENTRIES / entries)
      raise_error(L,
                  "a %s tensor is too large for Lua tables, which are limited to 2^27 entries. Use "
                  ":bytes() or gpu.buffer",
                  shape_text(shape).text);
    entries *= shape->size[d];
  }
}

// By the first entry at each depth.
static Shape measure_table(lua_State *L, int index) {
  Shape shape = {0};
  lua_pushvalue(L, index);
  while (lua_istable(L, -1)) {
    if (shape.rank == MAX_RANK) raise_error(L, "the table is nested more than %d deep", MAX_RANK);
    shape.size[shape.rank++] = (int64_t)lua_rawlen(L, -1);
    lua_rawgeti(L, -1, 1);
    lua_remove(L, -2);
  }
  lua_pop(L, 1);
  return shape;
}

static Text entry_text(const Cursor *cursor, int depth) {
  Text text = format_text("entry ");
  for (int d = 0; d < depth; d++)
    text = format_text("%s[%" PRId64 "]", text.text, cursor->position[d]);
  return text;
}

static void pack_number(lua_State *L, Cursor *cursor, int depth) {
  if (lua_type(L, -1) != LUA_TNUMBER)
    raise_expected(L, -1, entry_text(cursor, depth).text, "a number");
  Scalar number = check_scalar(L, -1, "an entry");
  if (scalar_check(number, cursor->dtype) != STATUS_OK)
    raise_error(L, "%s: %s", entry_text(cursor, depth).text, failure_message());
  scalar_store(cursor->dtype, cursor->next, number);
  cursor->next += dtype_size(cursor->dtype);
}

// Packs the value on top of the stack, and pops it.
static void pack(lua_State *L, Cursor *cursor, int depth) {
  if (depth == cursor->shape.rank) {
    pack_number(L, cursor, depth);
  } else {
    int64_t size = cursor->shape.size[depth];
    if (!lua_istable(L, -1) || (int64_t)lua_rawlen(L, -1) != size)
      raise_error(L, "the table is ragged: %s is %s, but its first sibling is a table of %" PRId64,
                  entry_text(cursor, depth).text,
                  lua_istable(L, -1) ? format_text("a table of %zu", (size_t)lua_rawlen(L, -1)).text
                                     : value_text(L, -1).text,
                  size);
    check_array(L, -1, depth == 0 ? "the table" : "each row");
    for (int64_t *position = &cursor->position[depth], i = 1; i <= size; i++) {
      lua_rawgeti(L, -1, (int)(*position = i));
      pack(L, cursor, depth + 1);
    }
  }
  lua_pop(L, 1);
}

static int push_from_table(lua_State *L, int index, const Placement *placement) {
  if (!lua_istable(L, index))
    raise_expected(L, index, "the values", "a table, such as {1, 2} or {{1, 2}, {3, 4}}");
  luaL_checkstack(L, MAX_RANK + LUA_MINSTACK, "nested table");
  Cursor cursor = {measure_table(L, index), placement->dtype};
  check_fits_tables(L, &cursor.shape);
  char *packed = lua_newuserdata(L, shape_count(&cursor.shape) * dtype_size(cursor.dtype));
  cursor.next = packed;
  lua_pushvalue(L, index);
  pack(L, &cursor, 0);
  Tensor *tensor = push_placed(L, placement, &cursor.shape);
  RUN(L, tensor_write(tensor, packed));
  return 1;
}

static int from_table(lua_State *L) {
  check_no_more(L, 2);
  Placement placement = {.dtype = DTYPE_FLOAT32};
  read_placement(L, 2, tensor_options, &placement);
  return push_from_table(L, 1, &placement);
}

// As Torch7's constructors: sizes, a table of values, or a tensor to view.
static int new_like(lua_State *L) {
  Tensor *model = check_tensor(L, 1), *source = test_tensor(L, 2);
  Placement placement = {.dtype = model->dtype, .device = tensor_place(model)->device};
  if (source && lua_istable(L, 4)) { // (storage, offset, sizes [, strides])
    push_view(L, 0, model);
    lua_replace(L, 1);
    return forward_to(L, "set");
  }
  if (source || lua_istable(L, 2)) check_no_more(L, 2);
  if (lua_istable(L, 2) && !is_size_array(L, 2)) return push_from_table(L, 2, &placement);
  if (source) {
    check_status(L, check_same_kind(model, source));
    return push_view(L, 0, source);
  }
  Shape shape = check_sizes(L, 2);
  push_placed(L, &placement, &shape);
  return 1;
}

static void unpack(lua_State *L, Cursor *cursor, int depth) {
  int size = depth < cursor->shape.rank ? (int)cursor->shape.size[depth] : 0;
  lua_createtable(L, size, 0);
  for (int i = 1; i <= size; i++) {
    if (depth + 1 < cursor->shape.rank) {
      unpack(L, cursor, depth + 1);
    } else {
      push_scalar(L, cursor->dtype, scalar_load(cursor->dtype, cursor->next));
      cursor->next += dtype_size(cursor->dtype);
    }
    lua_rawseti(L, -2, i);
  }
}

static int to_table(lua_State *L) {
  Tensor *tensor = check_tensor(L, 1);
  check_no_more(L, 1);
  luaL_checkstack(L, MAX_RANK + LUA_MINSTACK, "nested table");
  check_fits_tables(L, &tensor->shape);
  Cursor cursor = {tensor->shape, tensor->dtype};
  cursor.next = push_packed(L, tensor);
  unpack(L, &cursor, 0);
  return 1;
}

void open_table(lua_State *L) {
  define_functions(L, (const Function[]){{"tensor", from_table}, {NULL}});
  define_methods(L, TYPE_TENSOR, (const Function[]){{"new", new_like}, {NULL}});
  define_both(L, (const Function[]){{"totable", to_table}, {NULL}});
}
