// flip and pad.
#include "core/ops/arrange.h"

#include <string.h>

#include "binding/arguments.h"
#include "binding/dimensions.h"
#include "binding/module.h"
#include "binding/overloads.h"
#include "binding/tape.h"
#include "binding/tensor.h"

static int flip(lua_State *L) {
  const Tensor *source = check_arguments(L, "TD", "(tensor, dimension or list of them)").tensor[1];
  Dimensions dimensions = check_dimensions(L, 2, source->shape.rank);
  int entry = TAPE_BEFORE(L, source, "flip", 0, {1}, {dimensions});
  Tensor *result = push_result(L, 0);
  RUN(L, tensor_flip(result, source, dimensions));
  if (entry) tape_after(L, entry, -1, 0);
  return 1;
}

enum { SOURCE = 1, MARGINS, VALUE };

static int64_t read_margin(lua_State *L, int nth) {
  lua_rawgeti(L, -1, nth);
  int64_t width = check_integer(L, -1, "a margin");
  if (width < 0) raise_expected(L, -1, "a margin", "at least 0");
  lua_pop(L, 1);
  return width;
}

static void read_margins(lua_State *L, int rank, Padding *padding) {
  if (!lua_istable(L, MARGINS))
    raise_error(L, "the margins must be a table such as { [2] = { 1, 1 } }");
  Dimensions given = 0;
  for (lua_pushnil(L); lua_next(L, MARGINS); lua_pop(L, 1)) {
    int d = check_new_dimension(L, lua_gettop(L) - 1, rank, &given);
    if (!lua_istable(L, -1) || lua_rawlen(L, -1) != 2)
      raise_error(L, "the margins of dimension %d must be { before, after }", d + 1);
    padding->before[d] = read_margin(L, 1);
    padding->after[d] = read_margin(L, 2);
  }
}

static void read_value(lua_State *L, Padding *padding) {
  if (lua_type(L, VALUE) == LUA_TSTRING) {
    const char *mode = lua_tostring(L, VALUE);
    padding->mode = strcmp(mode, "reflect") == 0 ? PAD_REFLECT : PAD_REPLICATE;
    if (padding->mode == PAD_REPLICATE && strcmp(mode, "replicate") != 0)
      raise_expected(L, VALUE, "the mode", "\"reflect\" or \"replicate\"");
    return;
  }
  const Tensor *tensor = test_tensor(L, VALUE);
  if (tensor && tensor_count(tensor) == 1)
    padding->single = tensor;
  else if (!lua_isnil(L, VALUE))
    padding->number = check_scalar(L, VALUE, "the value");
}

// The rule gets a list of its own, which the caller cannot change.
static int record_padding(lua_State *L, int rank, const Padding *padding) {
  lua_createtable(L, rank, 0);
  for (int d = 0; d < rank; d++) {
    push_integer(L, padding->before[d]);
    lua_rawseti(L, -2, d + 1);
  }
  return tape_before(L, &(TapeCall){"pad", 0, {SOURCE, VALUE, lua_gettop(L)}});
}

static int pad(lua_State *L) {
  const Tensor *source = check_tensor(L, SOURCE);
  check_no_more(L, VALUE);
  lua_settop(L, VALUE);
  Padding padding = {0};
  read_margins(L, source->shape.rank, &padding);
  read_value(L, &padding);
  int entry = autograd_of(source)->recording ? record_padding(L, source->shape.rank, &padding) : 0;
  Tensor *result = push_result(L, 0);
  RUN(L, tensor_pad(result, source, &padding));
  if (entry) tape_after(L, entry, -1, 0);
  return 1;
}

void open_arrange(lua_State *L) {
  define_both(L, (const Function[]){{"flip", flip}, {"pad", pad}, {NULL}});
}
