// Elementwise functions, methods and operators, made from the list in core/plans/map.h.
#include "core/ops/map.h"

#include "binding/arguments.h"
#include "binding/module.h"
#include "binding/overloads.h"
#include "binding/tensor.h"

static MapInput read_input(lua_State *L, int index) {
  const Tensor *tensor = test_tensor(L, index);
  return tensor ? (MapInput){tensor} : (MapInput){.number = check_scalar(L, index, "an operand")};
}

static _Noreturn void raise_usage(lua_State *L, const char *signature) {
  Text usage = format_text("([result,]");
  for (const char *letter = signature; *letter; letter++) {
    const char *word = *letter == 'T'   ? "tensor"
                       : *letter == 'N' ? "number"
                       : *letter == 'M' ? "mask"
                                        : "tensor or number";
    usage = *letter == 's' ? format_text("%s [scale,]", usage.text)
                           : format_text("%s %s%s", usage.text, word, letter[1] ? "," : ")");
  }
  raise_overload(L, usage.text);
}

// As in Torch7, gpu.sigmoid(0.5) is a number. Returns false unless the call is of that kind.
static bool push_map_of_numbers(lua_State *L, MapOp op) {
  const MapDefinition *definition = &map_definitions[op];
  bool arithmetic = definition->domain == MAP_ALL || definition->domain == MAP_FLOATS;
  if (called_as_method(L) || !arithmetic) return false;
  double numbers[MAP_INPUTS] = {0};
  int count = 0;
  for (const char *letter = definition->signature; *letter; letter++) {
    if (*letter == 's') continue;
    if (lua_type(L, ++count) != LUA_TNUMBER) return false;
    numbers[count - 1] = lua_tonumber(L, count);
  }
  if (lua_gettop(L) > count) return false;
  push_scalar(L, DTYPE_FLOAT64, scalar_from_real(map_numbers(op, numbers)));
  return true;
}

// x:f(...) works in place, and gpu.f(x, ...) allocates. With one more tensor in front, either
// writes to that. Comparisons and `where` never work in place.
static int map(lua_State *L) {
  MapCall call = {call_variant(L), .scale = UNIT_SCALE};
  const MapDefinition *definition = &map_definitions[call.op];
  const char *letters = definition->signature;
  char signature[MAX_LETTERS] = "t";
  for (int i = 0; letters[i]; i++)
    signature[i + 1] = (char)(letters[i] == 's' ? 'n' : letters[i] == 'M' ? 'T' : letters[i]);
  Match match;
  bool matches = match_arguments(L, signature, &match);
  if (!match.tensor[1] && push_map_of_numbers(L, call.op)) return 1;
  if (!matches) raise_usage(L, letters);

  MapInput *input = call.input;
  for (int i = 0; letters[i]; i++) {
    int index = match.at[i + 1];
    if (letters[i] != 's') {
      *input = match.tensor[index] ? (MapInput){match.tensor[index]} : read_input(L, index);
      input++->is_mask = letters[i] == 'M';
    } else if (index) {
      if (!match.tensor[index + 1]) raise_usage(L, letters);
      call.scale = check_scalar(L, index, "the scale");
    }
  }
  bool in_place = called_as_method(L) && definition->domain != MAP_COMPARISON && letters[0] != 'M';
  int given = in_place ? 1 : match.at[0];
  Tensor *result = match.tensor[given] ? match.tensor[given] : push_result(L, given);
  RUN(L, tensor_map(result, &call));
  if (given) lua_settop(L, given);
  return 1;
}

// Either side may be a number.
static int operate(lua_State *L) {
  MapCall call = {call_variant(L), {read_input(L, 1)}, UNIT_SCALE};
  if (call.op != MAP_neg) call.input[1] = read_input(L, 2);
  Tensor *result = push_result(L, 0);
  RUN(L, tensor_map(result, &call));
  return 1;
}

enum { GIVEN_VALUE, ZERO };

static int fill(lua_State *L) {
  Tensor *tensor = check_tensor(L, 1);
  bool zero = call_variant(L) == ZERO;
  Scalar value = zero ? scalar_from_integer(0) : check_scalar(L, 2, "the value");
  check_no_more(L, zero ? 1 : 2);
  RUN(L, tensor_fill(tensor, value));
  lua_settop(L, 1);
  return 1;
}

void open_map(lua_State *L) {
  // Torch7 has two names where one takes a number and the other a tensor; here each takes both.
  static const Function synonyms[] = {{"cmul", map, MAP_mul},
                                      {"cdiv", map, MAP_div},
                                      {"cpow", map, MAP_pow},
                                      {"cfmod", map, MAP_fmod},
                                      {"mod", map, MAP_fmod},
                                      {"cmod", map, MAP_fmod},
                                      {"cremainder", map, MAP_remainder},
                                      {"clshift", map, MAP_lshift},
                                      {"crshift", map, MAP_rshift},
                                      {"bitand", map, MAP_cbitand},
                                      {"bitor", map, MAP_cbitor},
                                      {"bitxor", map, MAP_cbitxor},
                                      {NULL}};
  static const Function operators[] = {{"__add", operate, MAP_add},
                                       {"__sub", operate, MAP_csub},
                                       {"__div", operate, MAP_div},
                                       {"__mod", operate, MAP_remainder},
                                       {"__pow", operate, MAP_pow},
                                       {"__unm", operate, MAP_neg},
                                       {NULL}};
  for (int op = 0; op < MAP_OP_COUNT; op++)
    if (op != MAP_fill)
      define_both(L, (const Function[]){{map_definitions[op].name, map, op}, {NULL}});
  define_both(L, synonyms);
  define_both(L, (const Function[]){{"fill", fill, GIVEN_VALUE}, {"zero", fill, ZERO}, {NULL}});
  define_methods(L, TYPE_TENSOR, operators);
}
