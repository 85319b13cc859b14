// Telling Torch7's overloads apart by the types of the arguments.
//
// A signature has a letter for each parameter, `self` included, and a small letter is optional:
//   T  a tensor     N  a number     V  either     B  a boolean
//   L  a list       D  a dimension, or a list of them
// Optional tensors, which are results, are matched only if need be; other optionals if they can be.
#pragma once

#include "binding/call.h"
#include "core/tensor/tensor.h"

enum { MAX_LETTERS = 8 }; // in a signature

typedef struct {
  int at[MAX_LETTERS];             // each parameter's place on the stack, or 0 if it is left out
  Tensor *tensor[MAX_LETTERS + 1]; // by place on the stack: each that is one, and not freed
} Match;

bool match_arguments(lua_State *L, const char *signature, Match *match);
// Raises what was given, and what was expected: "([result,] tensor, number)".
_Noreturn void raise_overload(lua_State *L, const char *expected);
Match check_arguments(lua_State *L, const char *signature, const char *expected);
