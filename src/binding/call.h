// How a C function becomes a Lua function of this module, and how it fails.
//
// Everything here that takes only a lua_State must be called from such a function.
#pragma once

#include "binding/compat.h"
#include "core/base/recycler.h"
#include "core/runtime/session.h"

typedef enum {
  TYPE_TENSOR,
  TYPE_BUFFER,
  TYPE_DEVICE,
  TYPE_STREAM,
  TYPE_EVENT,
  TYPE_GRAPH,
  TYPE_KERNEL,
  TYPE_GROUP,
  TYPE_FILE,
  TYPE_COUNT
} Type;

// Lists of these end with a NULL name. `variant` lets one C function serve several names.
typedef struct {
  const char *name;
  lua_CFunction function;
  int variant;
} Function;

// What binding/tensor_object.h knows of a state's tensors.
typedef struct {
  Recycler spare;
  size_t count;
  size_t fewest;    // since the module's last collection
  size_t allowance; // of more than that, before the next
} TensorObjects;

typedef struct {
  Session session; // first, so that a session leads to its module
  TensorObjects tensors;
  lua_State *hooked_state; // where an interpreter's Ctrl-C handler would set its hook
  int table;               // registry references
  int metatable[TYPE_COUNT];
  const void *metatable_address[TYPE_COUNT];
} Module;

// The one upvalue of every function of the module.
typedef struct {
  Module *module;
  int variant;
  bool is_method;
  bool knows_tape; // as found out in binding/tape.c
  const char *key; // in `gpu` or among a tensor's methods; NULL for another type's method
  char name[40];   // for errors
} Callee;

static inline Callee *callee_of(lua_State *L) { return lua_touserdata(L, lua_upvalueindex(1)); }

// Pushes the table that `require "gpu.native"` returns: `functions` (which becomes `gpu`),
// `internal` (for lua/gpu/ alone) and `types` (each type's metatable, which holds its methods).
// Returns false if this state already had it.
bool push_module(lua_State *L);

// These five run while the module opens.
void define_functions(lua_State *L, const Function *functions);
void define_internals(lua_State *L, const Function *functions);
void define_methods(lua_State *L, Type type, const Function *methods); // metamethods too
void define_both(lua_State *L, const Function *functions); // as gpu.f(x) and as tensor methods
void define_for_hosts(lua_State *L,
                      const Function *functions); // in the registry, out of Lua's reach

Module *module_of(lua_State *L); // refuses a state that is closing
static inline Session *session_of(lua_State *L) { return &module_of(L)->session; }
static inline int call_variant(lua_State *L) { return callee_of(L)->variant; }
static inline bool called_as_method(lua_State *L) { return callee_of(L)->is_method; }

// These replace the top `count` values with the result of gpu.name(...), or of a tensor's method.
void call_function(lua_State *L, const char *name, int count);
void call_method(lua_State *L, const char *name, int count);

void push_methods(lua_State *L, Type type);
Type type_of(lua_State *L, int index); // TYPE_COUNT for a value that is not one of the module's
const char *type_noun(lua_State *L, int index); // "tensor", "table"
// Pushes a zeroed userdata of any type but a tensor. Push first and acquire afterwards: pushing can
// raise.
void *push_object(lua_State *L, Type type, size_t size);
void *test_object(lua_State *L, int index, Type type); // NULL for any other value
void *check_object(lua_State *L, int index, Type type);
// The pointer that an object starts with, which must not have been emptied by its finaliser.
void *check_open(lua_State *L, int index, Type type);

// Raises "gpu.zeros: " or "tensor:narrow: " followed by the message.
_Noreturn void raise_error(lua_State *L, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
// Raises the message of a status that is not STATUS_OK.
void check_status(lua_State *L, Status status);

// Calls the user's function at `index` with the values above it. False if it raised an error.
bool call_protected(lua_State *L, int index);
// After the clean-up that follows: raises that error, or else the status.
void check_outcome(lua_State *L, bool returned, Status status);

// Evaluates a core call and raises its failure. When memory runs out it collects, then trims, and
// evaluates the call again.
#define RUN(L, call) \
  for (int attempt = 0; should_retry(L, call, attempt); attempt++) continue
bool recover(lua_State *L, Status status, int attempt);
static inline bool should_retry(lua_State *L, Status status, int attempt) {
  return (status != STATUS_OK || attempt > 0) && recover(L, status, attempt);
}
