// Elementwise functions, methods and operators, made from the list in core/plans/map.h.
#include "binding/map.h"

#include "binding/arguments.h"
#include "binding/module.h"
#include "binding/overloads.h"
#include "binding/tape.h"
#include "binding/tensor.h"
#include "core/tensor/copy.h"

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
  if (op == MAP_clamp && numbers[1] > numbers[2])
    check_status(L, refuse_reversed_bounds(numbers[1], numbers[2]));
  push_scalar(L, DTYPE_FLOAT64, scalar_from_real(map_numbers(op, numbers)));
  return true;
}

static const Tensor *first_tensor(const MapCall *call) {
  const MapInput *input = call->input;
  while (!input->tensor && input < call->input + MAP_INPUTS - 1) input++;
  return input->tensor;
}

// `at` has the inputs' places on the stack. Pushes the result, unless it is `given`.
static inline void run_map(lua_State *L, const MapCall *call, const int at[MAP_INPUTS], int given,
                           Tensor *result) {
  const MapDefinition *definition = &map_definitions[call->op];
  const Tensor *first = first_tensor(call);
  int entry = 0;
  if (first)
    entry = TAPE_BEFORE(L, first, definition->domain == MAP_COMPARISON ? NULL : definition->name,
                        given, {at[0], at[1], at[2]}, {call->scale.real},
                        .has_allocating_form = given && given == at[0] && called_as_method(L));
  if (!result) result = push_result(L, 0);
  RUN(L, tensor_map(result, call));
  if (entry) tape_after(L, entry, given ? given : -1, 0);
}

static inline bool is_single(const Tensor *tensor) { return tensor && tensor_count(tensor) == 1; }

// In x:add(s, b), a one-element `s` could be the scale, or an operand with x for the result.
static _Noreturn void raise_ambiguous_scale(lua_State *L, MapOp op, int inputs) {
  const char *name = map_definitions[op].name, *rest = inputs == 2 ? "y" : "y, z";
  raise_error(L,
              "the second tensor, s, has one element, and could be the scale or the first operand. "
              "For the scale write x:%s(1, gpu.mul(y, s)%s); to have x take the result, "
              "x:%s(s, 1, %s)",
              name, rest + 1, name, rest);
}

// The place of a one-element tensor that stands for the scale of a function of so many inputs, or
// 0. An empty x can only be the result, and a repeat of that call must not change its meaning.
static int find_tensor_scale(lua_State *L, const Match *match, MapOp op, int inputs) {
  Tensor *const *tensor = match->tensor;
  if (!tensor[inputs + 1] || !tensor[1] || !tensor[2] || tensor[1]->torch7_rules) return 0;
  if (tensor[inputs + 2]) return is_single(tensor[3]) ? 3 : 0;
  if (!is_single(tensor[2]) || tensors_coincide(tensor[1], tensor[2])) return 0;
  int64_t count = tensor_count(tensor[1]), most = 0;
  for (int i = 3; i <= inputs + 1; i++) {
    if (!tensor[i]) return 0;
    if (tensor_count(tensor[i]) > most) most = tensor_count(tensor[i]);
  }
  TensorObject *x = (TensorObject *)tensor[1];
  if (count == 0 && most > 0 && (most == 1 || x->tensor.shape.rank < 2)) {
    x->took_result_of_single = true;
    return 0;
  }
  bool would_grow = count > 0 && count < most && called_as_method(L);
  if (most == 1 || would_grow || x->took_result_of_single) raise_ambiguous_scale(L, op, inputs);
  return 2;
}

static int map_as(lua_State *L, MapOp op, Scalar scale);

// Turns x, s, y, z into x and the term. That is formed in float32, since s·y may not fit 16 bits.
static int add_wide_term(lua_State *L, MapOp op, int scale_index, Dtype dtype) {
  lua_settop(L, scale_index + 2);
  lua_pushvalue(L, scale_index + 1);
  call_method(L, "float", 1);
  lua_pushvalue(L, scale_index);
  call_function(L, "mul", 2);
  lua_pushvalue(L, scale_index + 2);
  call_method(L, "float", 1);
  call_function(L, op == MAP_addcmul ? "mul" : "div", 2);
  lua_pushstring(L, dtype_name(dtype));
  call_method(L, "to", 2);
  lua_replace(L, scale_index + 1);
  lua_settop(L, scale_index + 1);
  lua_pushinteger(L, 1);
  lua_replace(L, scale_index);
  return map_as(L, MAP_add, UNIT_SCALE);
}

static int map_with_tensor_scale(lua_State *L, const Match *match, MapOp op, int scale_index) {
  // A number adds no dimensions to the result.
  if (match->tensor[scale_index]->shape.rank > 1) {
    lua_pushvalue(L, scale_index);
    lua_pushinteger(L, 1);
    call_method(L, "view", 2);
    lua_replace(L, scale_index);
  }
  if (op == MAP_add || op == MAP_csub)
    return map_as(L, MAP_addcmul, scalar_from_integer(op == MAP_add ? 1 : -1));
  const Tensor *y = match->tensor[scale_index + 1], *z = match->tensor[scale_index + 2];
  if (y && dtype_size(y->dtype) == 2 && z->dtype == y->dtype)
    return add_wide_term(L, op, scale_index, y->dtype);
  lua_pushvalue(L, scale_index + 1);
  lua_pushvalue(L, scale_index);
  call_function(L, "mul", 2);
  lua_replace(L, scale_index + 1);
  lua_pushinteger(L, 1);
  lua_replace(L, scale_index);
  return map_as(L, op, UNIT_SCALE);
}

// x:f(...) works in place, and gpu.f(x, ...) allocates. With one more tensor in front, either
// writes to that. Comparisons and `where` never work in place.
static int map_as(lua_State *L, MapOp op, Scalar scale) {
  MapCall call = {op, .scale = scale};
  const MapDefinition *definition = &map_definitions[op];
  const char *letters = definition->signature;
  char signature[MAX_LETTERS] = "t";
  int length = 0;
  for (char letter; (letter = letters[length]); length++)
    signature[length + 1] = (char)(letter == 's'   ? 'n'
                                   : letter == 'M' ? 'T'
                                   : letter == 'N' ? 'V'
                                                   : letter);
  Match match;
  bool matches = match_arguments(L, signature, &match);
  if (!match.tensor[1] && push_map_of_numbers(L, op)) return 1;
  if (letters[1] == 's' && (!matches || (match.at[0] && is_single(match.tensor[2]))) &&
      op == (MapOp)call_variant(L)) {
    int scale_index = find_tensor_scale(L, &match, op, length - 1);
    if (scale_index) return map_with_tensor_scale(L, &match, op, scale_index);
  }
  if (!matches) raise_usage(L, letters);

  int at[MAP_INPUTS] = {0};
  for (int i = 0, count = 0; letters[i]; i++) {
    int index = match.at[i + 1];
    const Tensor *tensor = match.tensor[index];
    if (letters[i] != 's') {
      if (letters[i] == 'N' && tensor && !is_single(tensor)) raise_usage(L, letters);
      call.input[count] = tensor ? (MapInput){tensor} : read_input(L, index);
      call.input[count].is_mask = letters[i] == 'M';
      at[count++] = index;
    } else if (index) {
      if (!match.tensor[index + 1]) raise_usage(L, letters);
      call.scale = check_scalar(L, index, "the scale");
    }
  }
  bool in_place = called_as_method(L) && definition->domain != MAP_COMPARISON && letters[0] != 'M';
  int given = in_place ? 1 : match.at[0];
  if (given && !match.tensor[given]) check_tensor(L, given);
  run_map(L, &call, at, given, match.tensor[given]);
  if (given) lua_settop(L, given);
  return 1;
}

static int map(lua_State *L) { return map_as(L, call_variant(L), UNIT_SCALE); }

// Either bound may be nil.
static int clamp(lua_State *L) {
  int top = lua_gettop(L);
  bool has_result = top == 4 && test_tensor(L, 2);
  if (top == 2 || ((top == 3 || has_result) && lua_isnil(L, top) && !lua_isnil(L, top - 1)))
    return map_as(L, MAP_cmax, UNIT_SCALE);
  if (top < 3 || !lua_isnil(L, top - 1) || lua_isnil(L, top)) return map(L);
  lua_remove(L, top - 1);
  return map_as(L, MAP_cmin, UNIT_SCALE);
}

int push_operation(lua_State *L, MapOp op, MapInput a, MapInput b) {
  run_map(L, &(MapCall){op, {a, b}, UNIT_SCALE}, (int[MAP_INPUTS]){1, op != MAP_neg ? 2 : 0}, 0,
          NULL);
  return 1;
}

// Either side may be a number.
static int operate(lua_State *L) {
  MapOp op = call_variant(L);
  MapInput a = read_input(L, 1);
  return push_operation(L, op, a, op != MAP_neg ? read_input(L, 2) : (MapInput){0});
}

enum { GIVEN_VALUE, ZERO };

static int fill(lua_State *L) {
  Tensor *tensor = check_tensor(L, 1);
  bool zero = call_variant(L) == ZERO;
  const Tensor *single = zero || lua_type(L, 2) == LUA_TNUMBER ? NULL : test_tensor(L, 2);
  if (!is_single(single)) single = NULL;
  Scalar value = zero || single ? scalar_from_integer(0) : check_scalar(L, 2, "the value");
  check_no_more(L, zero ? 1 : 2);
  Tensor repeated;
  if (single) {
    // A conversion would round or wrap what is an error as a number.
    if (!dtype_is_float(tensor->dtype) && single->dtype != tensor->dtype)
      raise_error(L, "the tensor is %s, but the value is %s. Convert it with :to(\"%s\")",
                  dtype_name(tensor->dtype), dtype_name(single->dtype), dtype_name(tensor->dtype));
    repeated = *single;
    tensor_set_contiguous(&repeated, &(Shape){1, {1}});
  }
  int entry = TAPE_BEFORE(L, tensor, "copy", 1, {single ? 2 : 0});
  RUN(L, single ? tensor_copy(tensor, &repeated) : tensor_fill(tensor, value));
  if (entry) tape_after(L, entry, 1, 0);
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
                                      {"clamp", clamp, MAP_clamp},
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
