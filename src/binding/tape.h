// How operations reach the tape of gpu.grad. Outside it, that costs each of them one branch.
//
//   int entry = TAPE_BEFORE(L, x, .rule = "cumsum", .target = given, .operand = {x_index});
//   ...run the operation...
//   if (entry) tape_after(L, entry, result_index, 0);
//
// The function's name must also be in lua/gpu/autograd/functions.lua. If it is not, it refuses
// tracked tensors; and the memory that the gradient needs refuses any write that does not come
// here.
#pragma once

#include "binding/call.h"
#include "core/autograd/tape.h"

enum { TAPE_OPERANDS = 3, TAPE_SETTINGS = 6 };

// Places on the stack; 0 for none.
typedef struct {
  const char *rule; // in lua/gpu/autograd/rules.lua; NULL if the result depends on no operand
  int target;       // the caller's tensor that is written to
  int operand[TAPE_OPERANDS];
  double setting[TAPE_SETTINGS];
  int indices;              // the caller's tensor for a second result
  int list;                 // of operands, in their stead
  bool has_allocating_form; // it works in place only for being called as a method
} TapeCall;

static inline Autograd *autograd_of(const Tensor *any) {
  return &tensor_place(any)->session->autograd;
}

// Pushes the tape's entry and returns its place; or returns 0, if there is nothing to record.
int tape_before(lua_State *L, const TapeCall *call);
#define TAPE_BEFORE(L, any, ...) \
  (autograd_of(any)->recording ? tape_before(L, &(TapeCall){__VA_ARGS__}) : 0)
void tape_after(lua_State *L, int entry, int result_index, int indices_index);

// Whether what would be a Lua number from this tensor has to be a tensor of one element.
static inline bool stays_on_device(const Tensor *tensor) {
  const Session *session = tensor_place(tensor)->session;
  const Tape *tape = session->autograd.recording;
  return (tape && tape_tracks(tape, tensor)) || (session->recording && !tensor->torch7_rules);
}

// Ends a call that has pushed such a tensor, and returns 1. See lua/gpu/equality.lua.
int return_for_number(lua_State *L);

// Refuses a tracked tensor, unless the function that is running knows about the tape.
void check_differentiable(lua_State *L, const Tensor *tensor);
// Has the tape release the tensor on top of the stack, once the running rule returns.
void tape_hold_new(lua_State *L, Tensor *tensor);
