// The hooks of gpu.grad, and what lua/gpu/autograd/ needs of the core.
#include "binding/tape.h"

#include "binding/arguments.h"
#include "binding/module.h"
#include "binding/tensor.h"
#include "core/ops/map.h"
#include "core/tensor/copy.h"

// In the registry while a tape is open: the tensors that it holds, out of the collector's reach,
// and the table of Lua's `before`, `after` and `known`.
static const char held_key[] = "gpu.tape.held", hooks_key[] = "gpu.tape.hooks";

static Autograd *autograd(lua_State *L) { return &session_of(L)->autograd; }

static Tape *open_tape(lua_State *L) {
  if (!autograd(L)->open) raise_error(L, "no tape is open");
  return autograd(L)->open;
}

static void push_hook(lua_State *L, const char *name) {
  lua_getfield(L, LUA_REGISTRYINDEX, hooks_key);
  lua_getfield(L, -1, name);
  lua_remove(L, -2);
}

void check_differentiable(lua_State *L, const Tensor *tensor) {
  if (!tape_tracks(autograd_of(tensor)->recording, tensor)) return;
  Callee *callee = callee_of(L);
  if (!callee->knows_tape && callee->key) {
    push_hook(L, "known");
    lua_getfield(L, -1, callee->key);
    callee->knows_tape = lua_toboolean(L, -1);
    lua_pop(L, 2);
  }
  if (!callee->knows_tape)
    raise_error(L,
                "has no gradient, but this %s tensor depends on the parameters. Give it one with "
                "gpu.customGradient, or make the tensor a constant with :detach()",
                tensor_text(tensor).text);
}

static const char number_hook_key[] = "gpu.onTensorForNumber";

static int set_number_hook(lua_State *L) {
  lua_settop(L, 1);
  lua_setfield(L, LUA_REGISTRYINDEX, number_hook_key);
  return 0;
}

int return_for_number(lua_State *L) {
  lua_getfield(L, LUA_REGISTRYINDEX, number_hook_key);
  if (lua_isnil(L, -1))
    lua_pop(L, 1);
  else
    lua_call(L, 0, 0);
  return 1;
}

static void anchor_held(lua_State *L, const Tape *tape) {
  lua_getfield(L, LUA_REGISTRYINDEX, held_key);
  lua_pushvalue(L, -2);
  lua_rawseti(L, -2, tape->held.count + 1);
  lua_pop(L, 1);
}

void tape_hold_new(lua_State *L, Tensor *tensor) {
  Tape *tape = open_tape(L);
  anchor_held(L, tape);
  check_status(L, tape_hold(tape, tensor));
}

static const Tensor *tracked_at(lua_State *L, const Tape *tape, int index) {
  const Tensor *tensor = index && tape ? test_object(L, index, TYPE_TENSOR) : NULL;
  return tensor && tensor->storage && tape_tracks(tape, tensor) ? tensor : NULL;
}

// Pushes false for a constant.
static void push_operand_region(lua_State *L, Tape *tape, const Tensor *tracked) {
  int region = 0;
  if (!tracked || tensor_count(tracked) == 0) {
    lua_pushboolean(L, false);
    return;
  }
  check_status(L, tape_add_operand(tape, tracked, &region));
  lua_pushinteger(L, region);
}

// Most results are garbage once the tape lets go of them, but only a collection can tell. That
// costs in proportion to Lua's heap, so it waits until the results, or the calls, dwarf the heap.
// On a GPU, where the host's time is what counts, it must also cost less than the steps so far.
static void plan_collection(lua_State *L, Tape *tape, bool is_end) {
  enum { MANY_HEAPS = 128, SOME_HEAPS = 8, HEAP_FOR_EACH_REGION = 10 << 10, LITTLE = 32 << 20 };
  if (tape->bytes - tape->bytes_at_collection <= (is_end ? 0 : tape->bytes / 4)) return;
  size_t heap = 1024 * (size_t)lua_gc(L, LUA_GCCOUNT, 0);
  bool is_long = is_end && (size_t)tape->regions.count * HEAP_FOR_EACH_REGION >= heap;
  if (tape->bytes < (is_long ? SOME_HEAPS : MANY_HEAPS) * heap) return;
  const Place *place = tape->place;
  bool is_little = tape->bytes < LITTLE && place->used - place->live < LITTLE,
       is_brief = (size_t)tape->regions.count * HEAP_FOR_EACH_REGION + tape->bytes / 1024 < heap;
  if (!place->backend->is_host && (is_little || is_brief)) return;
  tape->bytes_at_collection = tape->bytes;
  session_of(L)->collection_due = true;
}

// Pushes false if no gradient can pass. An empty result is still tracked, so that its sum is a
// tensor.
static void push_result_region(lua_State *L, Tape *tape, const Tensor *result) {
  int region = 0;
  bool is_float = dtype_is_float(result->dtype);
  if (is_float) check_status(L, tape_add_result(tape, result, &region));
  plan_collection(L, tape, false);
  if (is_float && tensor_count(result) > 0)
    lua_pushinteger(L, region);
  else
    lua_pushboolean(L, false);
}

static bool lists_tracked(lua_State *L, const Tape *tape, int list) {
  bool found = false;
  for (int i = list ? (int)lua_rawlen(L, list) : 0; i > 0 && !found; i--) {
    lua_rawgeti(L, list, i);
    found = tracked_at(L, tape, lua_gettop(L));
    lua_pop(L, 1);
  }
  return found;
}

static void refuse_parameter(lua_State *L, const Tape *tape, const Tensor *target, bool in_place) {
  if (!tape_overlaps_parameter(tape, target)) return;
  const char *name = callee_of(L)->key;
  Text remedy = {"Write to a :clone() of it"};
  if (in_place) remedy = format_text("Use gpu.%s(x, ...), which makes a new tensor", name);
  raise_error(L, "inside gpu.grad this would overwrite a parameter. %s", remedy.text);
}

static void push_at(lua_State *L, int index) {
  if (index)
    lua_pushvalue(L, index);
  else
    lua_pushnil(L);
}

int tape_before(lua_State *L, const TapeCall *call) {
  Tape *tape = autograd(L)->recording;
  const Tensor *target = call->target ? check_tensor(L, call->target) : NULL,
               *tracked[TAPE_OPERANDS];
  if (target) refuse_parameter(L, tape, target, call->has_allocating_form);
  bool depends = lists_tracked(L, tape, call->list);
  for (int i = 0; i < TAPE_OPERANDS; i++)
    depends |= (tracked[i] = tracked_at(L, tape, call->operand[i])) != NULL;
  depends &= call->rule != NULL;

  int entry = 0;
  if (depends || tracked_at(L, tape, call->target)) {
    luaL_checkstack(L, 2 * TAPE_OPERANDS + TAPE_SETTINGS + LUA_MINSTACK, NULL);
    uint64_t before = session_of(L)->changes;
    push_hook(L, "before");
    lua_pushstring(L, depends ? call->rule : "fill");
    lua_pushinteger(L, tape->held.count);
    for (int i = 0; i < TAPE_OPERANDS; i++)
      push_operand_region(L, tape, depends ? tracked[i] : NULL);
    for (int i = 0; i < TAPE_OPERANDS; i++) push_at(L, call->list ? call->list : call->operand[i]);
    for (int i = 0; i < TAPE_SETTINGS; i++) lua_pushnumber(L, call->setting[i]);
    lua_call(L, 2 + 2 * TAPE_OPERANDS + TAPE_SETTINGS, 1);
    entry = lua_gettop(L);
    if (session_of(L)->changes != before) recheck_arguments(L, before);
  }
  if (target) RUN(L, tape_allow_write(tape, target, depends));
  if (call->indices) RUN(L, tape_allow_write(tape, check_tensor(L, call->indices), false));
  return entry;
}

void tape_after(lua_State *L, int entry, int result_index, int indices_index) {
  result_index = lua_absindex(L, result_index);
  if (indices_index) indices_index = lua_absindex(L, indices_index);
  push_hook(L, "after");
  lua_pushvalue(L, entry);
  push_result_region(L, autograd(L)->recording, check_tensor(L, result_index));
  lua_pushvalue(L, result_index);
  push_at(L, indices_index);
  lua_call(L, 4, 0);
}

// Calls the function at `index` with the values above it, and leaves its results in their place.
// An error passes through, but a coroutine cannot yield: the state would stay as it is.
static bool call_in(lua_State *L, Autograd state, int index) {
  Autograd *current = autograd(L), outer = *current;
  *current = state;
  bool returned = call_protected(L, index);
  *current = outer;
  return returned;
}

static int return_from(lua_State *L, Autograd state, int index) {
  check_outcome(L, call_in(L, state, index), STATUS_OK);
  return lua_gettop(L) - index + 1;
}

// (hooks, fn, ...)
static int with_tape(lua_State *L) {
  lua_pushvalue(L, 1);
  lua_setfield(L, LUA_REGISTRYINDEX, hooks_key);
  lua_newtable(L);
  lua_setfield(L, LUA_REGISTRYINDEX, held_key);
  Tape tape;
  tape_open(&tape);
  Autograd state = *autograd(L);
  state.open = &tape;
  bool returned = call_in(L, state, 2);
  tape_close(&tape);
  luaL_checkstack(L, 1, "too many results");
  lua_pushnil(L);
  lua_setfield(L, LUA_REGISTRYINDEX, held_key);
  check_outcome(L, returned, STATUS_OK);
  return lua_gettop(L) - 1;
}

// (fn, ...) for this and the next three.
static int record(lua_State *L) {
  Autograd state = *autograd(L);
  state.recording = open_tape(L);
  state.guard = state.recording->serial;
  int results = return_from(L, state, 1);
  plan_collection(L, state.recording, true);
  return results;
}

static int suspended(lua_State *L) {
  const Autograd *outer = autograd(L);
  return return_from(
      L, (Autograd){outer->open, .guard = outer->guard, .holds_new = outer->holds_new}, 1);
}

static int run_rules(lua_State *L) {
  return return_from(L, (Autograd){open_tape(L), .promotes = true, .holds_new = true}, 1);
}

static int run_users_rule(lua_State *L) {
  Tape *tape = open_tape(L);
  return return_from(L, (Autograd){tape, .guard = tape->serial, .promotes = true}, 1);
}

static int autocast(lua_State *L) {
  Autograd state = *autograd(L);
  state.autocast = check_dtype(L, 1, "the dtype");
  if (dtype_size(state.autocast) != 2 && state.autocast != DTYPE_FLOAT32)
    raise_expected(L, 1, "the dtype", "\"bfloat16\" or \"float16\", or \"float32\" for no casts");
  check_function(L, 2, "the second argument");
  state.casts = state.promotes = true;
  return return_from(L, state, 2);
}

static int autocast_dtype(lua_State *L) {
  if (!autograd(L)->casts) return 0;
  lua_pushstring(L, dtype_name(autograd(L)->autocast));
  return 1;
}

// Whether the tape or autocast acts on calls, whether a tape is open, and whether it records.
static int state(lua_State *L) {
  const Autograd *current = autograd(L);
  lua_pushboolean(L, current->recording || current->promotes);
  lua_pushboolean(L, current->open != NULL);
  lua_pushboolean(L, current->recording != NULL);
  return 3;
}

static int tracks(lua_State *L) {
  lua_pushboolean(L, tracked_at(L, autograd(L)->recording, 1) != NULL);
  return 1;
}

static int add_parameter(lua_State *L) {
  int region = 0;
  check_status(L, tape_add_parameter(open_tape(L), check_tensor(L, 1), &region));
  lua_pushinteger(L, region);
  return 1;
}

// (any value)
static int add_operand(lua_State *L) {
  Tape *tape = autograd(L)->recording;
  push_operand_region(L, tape, tracked_at(L, tape, 1));
  return 1;
}

// (tensor) returns a tensor of its values with a storage that is new to the tape, and its region.
static int add_result(lua_State *L) {
  Tape *tape = open_tape(L);
  Tensor *result = check_tensor(L, 1);
  const Node *node = tape_node(tape, result->storage);
  if ((node && node->tracked) || result->detached || tensor_overlaps_itself(result)) {
    const Tensor *given = result;
    result = push_result(L, 0);
    RUN(L, tensor_clone(result, given));
  }
  push_result_region(L, tape, result);
  return 2;
}

// (any value) returns it, or for a tensor a view whose values will last.
static int save(lua_State *L) {
  const Tensor *tensor = test_tensor(L, 1);
  if (!tensor) return 1;
  Tape *tape = open_tape(L);
  Tensor *view = push_result(L, 0);
  tensor_assign(view, tensor);
  view->torch7_rules = false;
  anchor_held(L, tape);
  check_status(L, tape_save(tape, view));
  return 1;
}

static int count_held(lua_State *L) {
  lua_pushinteger(L, open_tape(L)->held.count);
  return 1;
}

static int release(lua_State *L) {
  tape_release(open_tape(L), (int)check_count(L, 1, "the count"));
  return 0;
}

typedef struct {
  const Region *region;
  Node *node;
} Found;

static Found check_region(lua_State *L) {
  const Tape *tape = open_tape(L);
  int64_t number = check_count(L, 1, "the region");
  if (number >= tape->regions.count) raise_error(L, "the tape has no such region");
  const Region *region = &tape->regions.items[number];
  return (Found){region, &tape->nodes.items[region->node]};
}

// (region) returns its gradient, or nothing if that is zero.
static int take_gradient(lua_State *L) {
  Found found = check_region(L);
  if (!found.node->gradient.sum.storage) return 0;
  Tensor *g = push_result(L, 0);
  RUN(L, gradient_take(&found.node->gradient, &found.region->view, found.region->first, g));
  return 1;
}

// (region, tensor or function)
static int add_gradient(lua_State *L) {
  Found found = check_region(L);
  Gradient *gradient = &found.node->gradient;
  const Tensor *region = &found.region->view, *g = test_tensor(L, 2);
  if (!g) {
    check_function(L, 2, "a gradient that is not a tensor");
    bool apart = tensor_overlaps_itself(region);
    Tensor *sum = push_result(L, 0);
    RUN(L, apart ? tensor_create(sum, gradient->place, gradient->dtype, &region->shape)
                 : gradient_open(gradient, region, sum));
    if (apart) RUN(L, tensor_fill(sum, scalar_from_integer(0)));
    lua_pushvalue(L, 2);
    lua_pushvalue(L, -2);
    lua_call(L, 1, 0);
    if (!apart) return 0;
    g = sum;
  }
  RUN(L, gradient_add(gradient, region, g));
  return 0;
}

// (region) returns where its gradient can be written, or nothing if that must be added.
static int claim_gradient(lua_State *L) {
  Found found = check_region(L);
  Tensor *target = push_result(L, 0);
  RUN(L, gradient_claim(&found.node->gradient, &found.region->view, target));
  return target->storage != NULL;
}

// (a parameter's region)
static int deliver_gradient(lua_State *L) {
  Found found = check_region(L);
  bool last = --found.node->parameters == 0;
  Tensor *g = push_result(L, 0);
  RUN(L, gradient_deliver(&found.node->gradient, &found.region->view, last, g));
  return 1;
}

// (tensor) returns whether nothing else can see its memory, which a rule may then overwrite.
static int is_last_view(lua_State *L) {
  const Storage *storage = check_tensor(L, 1)->storage;
  const Memory *memory = storage->memory;
  lua_pushboolean(L, storage->references == 1 && memory && !memory->address_is_known &&
                         !memory->given_to_kernel);
  return 1;
}

static int detach(lua_State *L) {
  Tensor view = *check_tensor(L, 1);
  check_no_more(L, 1);
  view.detached = true;
  return push_view(L, 0, &view);
}

void open_tape_functions(lua_State *L) {
  static const Function internals[] = {{"withTape", with_tape},
                                       {"record", record},
                                       {"suspended", suspended},
                                       {"runRules", run_rules},
                                       {"runUsersRule", run_users_rule},
                                       {"autocastDtype", autocast_dtype},
                                       {"tapeState", state},
                                       {"tracks", tracks},
                                       {"addParameter", add_parameter},
                                       {"addOperand", add_operand},
                                       {"addResult", add_result},
                                       {"saveValue", save},
                                       {"countHeld", count_held},
                                       {"releaseHeld", release},
                                       {"takeGradient", take_gradient},
                                       {"addGradient", add_gradient},
                                       {"claimGradient", claim_gradient},
                                       {"onTensorForNumber", set_number_hook},
                                       {"isLastView", is_last_view},
                                       {"deliverGradient", deliver_gradient},
                                       {NULL}};
  define_internals(L, internals);
  define_functions(L, (const Function[]){{"autocast", autocast}, {NULL}});
  define_both(L, (const Function[]){{"detach", detach}, {NULL}});
}
