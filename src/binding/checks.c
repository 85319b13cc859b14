// The binding's argument checks, for lua/gpu/ops/, so that its errors read like all others.
#include "binding/arguments.h"
#include "binding/module.h"
#include "binding/overloads.h"
#include "binding/tensor.h"
#include "core/tensor/broadcast.h"
#include "core/tensor/copy.h"

// (expected, signature, ...) returns a value or nil for each parameter.
static int match(lua_State *L) {
  Text expected = format_text("%s", check_string(L, 1, "the usage")),
       signature = format_text("%.*s", MAX_LETTERS, check_string(L, 2, "the signature"));
  lua_remove(L, 1);
  lua_remove(L, 1);
  Match found = check_arguments(L, signature.text, expected.text);
  for (int i = 0; i < MAX_LETTERS; i++) {
    if (found.at[i])
      lua_pushvalue(L, found.at[i]);
    else
      lua_pushnil(L);
  }
  return MAX_LETTERS;
}

// (value, rank)
static int dimension(lua_State *L) {
  push_integer(L, check_dimension(L, 1, (int)check_count(L, 2, "the rank")) + 1);
  return 1;
}

// (value, what [, lowest])
static int integer(lua_State *L) {
  const char *what = check_string(L, 2, "the name");
  int64_t value = check_integer(L, 1, what);
  if (!lua_isnoneornil(L, 3) && value < check_integer(L, 3, "the bound"))
    raise_expected(L, 1, what, format_text("at least %s", value_text(L, 3).text).text);
  push_integer(L, value);
  return 1;
}

// (operand, target) returns the operand in the shape of a target that is changed in place.
static int conform(lua_State *L) {
  const Tensor *operand = check_tensor(L, 1), *target = check_tensor(L, 2);
  check_status(L, check_operand_fits(target, operand));
  Tensor *conformed = push_result(L, 0);
  RUN(L, tensor_conform(conformed, operand, &target->shape));
  return 1;
}

static int is_recording(lua_State *L) {
  lua_pushboolean(L, session_of(L)->recording != NULL);
  return 1;
}

void open_checks(lua_State *L) {
  static const Function internals[] = {{"matchArguments", match},     {"checkDimension", dimension},
                                       {"checkInteger", integer},     {"conform", conform},
                                       {"isRecording", is_recording}, {NULL}};
  define_internals(L, internals);
}
