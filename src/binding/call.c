#include "binding/call.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "binding/arguments.h"
#include "binding/memory.h"
#include "binding/tensor.h"

static const char module_key[] = "gpu.module";

static const struct {
  const char *name, *noun;
} types[] = {{"Tensor", "tensor"}, {"Buffer", "buffer"}, {"Device", "device"},
             {"Stream", "stream"}, {"Event", "event"},   {"Graph", "graph"},
             {"Kernel", "kernel"}, {"Group", "group"},   {"File", "file"}};

static Module *find_module(lua_State *L) {
  lua_getfield(L, LUA_REGISTRYINDEX, module_key);
  Module *module = lua_touserdata(L, -1);
  lua_pop(L, 1);
  return module;
}

// The stand-alone interpreters answer Ctrl-C by setting a hook on everything, with a count of 1.
static bool interrupted(Session *session) {
  lua_State *L = ((Module *)session)->hooked_state;
  const int mask = LUA_MASKCALL | LUA_MASKRET | LUA_MASKCOUNT;
  return (lua_gethookmask(L) & mask) == mask && lua_gethookcount(L) == 1;
}

static int close_module(lua_State *L) {
  Module *module = lua_touserdata(L, 1);
  session_close(&module->session);
  recycler_empty(&module->tensors.spare);
  return 0;
}

static Module *create_module(lua_State *L) {
  Module *module = lua_newuserdata(L, sizeof *module);
  session_open(&module->session, interrupted);
  module->tensors = (TensorObjects){0};
  lua_newtable(L);
  lua_pushcfunction(L, close_module);
  lua_setfield(L, -2, "__gc");
  lua_setmetatable(L, -2);

  push_main_thread(L);
  module->hooked_state = lua_tothread(L, -1);
  luaL_ref(L, LUA_REGISTRYINDEX);

  lua_newtable(L);
  lua_newtable(L);
  lua_setfield(L, -2, "functions");
  lua_newtable(L);
  lua_setfield(L, -2, "internal");
  lua_newtable(L);
  for (int type = 0; type < TYPE_COUNT; type++) {
    lua_newtable(L);
    lua_pushvalue(L, -1);
    lua_setfield(L, -2, "__index");
    lua_pushfstring(L, "gpu.%s", types[type].name);
    lua_setfield(L, -2, "__name");
    lua_pushvalue(L, -1);
    module->metatable_address[type] = lua_topointer(L, -1);
    module->metatable[type] = luaL_ref(L, LUA_REGISTRYINDEX);
    lua_setfield(L, -2, types[type].name);
  }
  lua_setfield(L, -2, "types");
  module->table = luaL_ref(L, LUA_REGISTRYINDEX);
  lua_setfield(L, LUA_REGISTRYINDEX, module_key);
  return module;
}

bool push_module(lua_State *L) {
  Module *existing = find_module(L), *module = existing ? existing : create_module(L);
  lua_rawgeti(L, LUA_REGISTRYINDEX, module->table);
  return !existing;
}

// Errors call a metamethod what the user typed.
static Text method_name(const char *noun, const char *name) {
  static const char *const spellings[][2] = {
      {"__index", "[]"}, {"__newindex", "[] ="}, {"__call", "()"}, {"__add", " +"},
      {"__sub", " -"},   {"__mul", " *"},        {"__div", " /"},  {"__mod", " %"},
      {"__pow", " ^"},   {"__unm", " -"},        {"__len", " #"}};
  for (size_t i = 0; i < sizeof spellings / sizeof *spellings; i++)
    if (strcmp(name, spellings[i][0]) == 0) return format_text("%s%s", noun, spellings[i][1]);
  return format_text("%s:%s", noun, name);
}

// Fills the table on top of the stack, and pops it. Methods have a `noun`, and others a `prefix`.
static void define(lua_State *L, const char *noun, const char *prefix, const Function *functions) {
  Module *module = find_module(L);
  for (const Function *function = functions; function->name; function++) {
    Callee *callee = lua_newuserdata(L, sizeof *callee);
    *callee = (Callee){module, function->variant, noun != NULL};
    if (!noun || noun == types[TYPE_TENSOR].noun) callee->key = function->name;
    Text name =
        noun ? method_name(noun, function->name) : format_text("%s%s", prefix, function->name);
    snprintf(callee->name, sizeof callee->name, "%.39s", name.text);
    lua_pushcclosure(L, function->function, 1);
    lua_setfield(L, -2, function->name);
  }
  lua_pop(L, 1);
}

static void define_in(lua_State *L, const char *table, const Function *functions) {
  lua_rawgeti(L, LUA_REGISTRYINDEX, find_module(L)->table);
  lua_getfield(L, -1, table);
  define(L, NULL, "gpu.", functions);
  lua_pop(L, 1);
}

void define_functions(lua_State *L, const Function *functions) {
  define_in(L, "functions", functions);
}

void define_internals(lua_State *L, const Function *functions) {
  define_in(L, "internal", functions);
}

void define_methods(lua_State *L, Type type, const Function *methods) {
  lua_rawgeti(L, LUA_REGISTRYINDEX, find_module(L)->metatable[type]);
  define(L, types[type].noun, NULL, methods);
}

void define_both(lua_State *L, const Function *functions) {
  define_functions(L, functions);
  define_methods(L, TYPE_TENSOR, functions);
}

void define_for_hosts(lua_State *L, const Function *functions) {
  lua_pushvalue(L, LUA_REGISTRYINDEX);
  define(L, NULL, "", functions);
}

Module *module_of(lua_State *L) {
  Module *module = callee_of(L)->module;
  if (module->session.closed)
    raise_error(L, "this Lua state is closing, and its devices are closed");
  return module;
}

void push_methods(lua_State *L, Type type) {
  lua_rawgeti(L, LUA_REGISTRYINDEX, callee_of(L)->module->metatable[type]);
}

void call_function(lua_State *L, const char *name, int count) {
  lua_rawgeti(L, LUA_REGISTRYINDEX, callee_of(L)->module->table);
  lua_getfield(L, -1, "functions");
  lua_getfield(L, -1, name);
  lua_insert(L, -3 - count);
  lua_pop(L, 2);
  lua_call(L, count, 1);
}

void call_method(lua_State *L, const char *name, int count) {
  push_methods(L, TYPE_TENSOR);
  lua_getfield(L, -1, name);
  lua_insert(L, -2 - count);
  lua_pop(L, 1);
  lua_call(L, count, 1);
}

void *push_object(lua_State *L, Type type, size_t size) {
  void *object = memset(lua_newuserdata(L, size), 0, size);
  push_methods(L, type);
  lua_setmetatable(L, -2);
  return object;
}

Type type_of(lua_State *L, int index) {
  if (lua_type(L, index) != LUA_TUSERDATA || !lua_getmetatable(L, index)) return TYPE_COUNT;
  const void *metatable = lua_topointer(L, -1);
  const void *const *known = callee_of(L)->module->metatable_address;
  lua_pop(L, 1);
  int type = 0;
  while (type < TYPE_COUNT && known[type] != metatable) type++;
  return (Type)type;
}

const char *type_noun(lua_State *L, int index) {
  Type type = type_of(L, index);
  return type == TYPE_COUNT ? luaL_typename(L, index) : types[type].noun;
}

void *test_object(lua_State *L, int index, Type type) {
  if (type == TYPE_TENSOR) return test_tensor_object(L, index);
  return type_of(L, index) == type ? lua_touserdata(L, index) : NULL;
}

void *check_object(lua_State *L, int index, Type type) {
  void *object = test_object(L, index, type);
  if (object) return object;
  const char *noun = types[type].noun, *article = type == TYPE_EVENT ? "an" : "a";
  if (index == 1 && called_as_method(L))
    raise_error(L, "needs %s %s, not %s. Call a method with a colon, not a dot", article, noun,
                value_text(L, 1).text);
  raise_expected(L, index, format_text("argument %d", index - called_as_method(L)).text,
                 format_text("%s %s", article, noun).text);
}

void *check_open(lua_State *L, int index, Type type) {
  void *handle = *(void **)check_object(L, index, type);
  session_of(L);
  if (!handle) raise_error(L, "this %s has been freed", types[type].noun);
  return handle;
}

void raise_error(lua_State *L, const char *format, ...) {
  char message[MESSAGE_SIZE];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  luaL_error(L, "%s: %s", callee_of(L)->name, message);
  __builtin_unreachable();
}

static int do_nothing(lua_State *L) {
  (void)L;
  return 0;
}

void check_status(lua_State *L, Status status) {
  if (status == STATUS_OK) return;
  if (status == STATUS_INTERRUPTED) {
    // Any call runs the interpreter's hook, which raises its own error and removes itself.
    lua_pushcfunction(L, do_nothing);
    lua_call(L, 0, 0);
  }
  raise_error(L, "%s", failure_message());
}

bool call_protected(lua_State *L, int index) {
  return lua_pcall(L, lua_gettop(L) - index, LUA_MULTRET, 0) == 0;
}

void check_outcome(lua_State *L, bool returned, Status status) {
  if (!returned) lua_error(L);
  luaL_checkstack(L, LUA_MINSTACK, "too many results");
  check_status(L, status);
}

bool recover(lua_State *L, Status status, int attempt) {
  Session *session = &callee_of(L)->module->session;
  session->short_of_memory = false;
  uint64_t before = session->changes;
  if (status == STATUS_OUT_OF_MEMORY && make_room(L, attempt)) {
    recheck_arguments(L, before);
    session->short_of_memory = attempt > 0;
    return true;
  }
  check_status(L, status);
  return false;
}
