#include "binding/overloads.h"

#include <string.h>

#include "binding/arguments.h"
#include "binding/second_result.h"
#include "binding/tensor.h"

static char letter_of(lua_State *L, int index, Tensor **tensor) {
  switch (lua_type(L, index)) {
  case LUA_TNUMBER: return 'N';
  case LUA_TBOOLEAN: return 'B';
  case LUA_TTABLE: return 'L';
  default: return (*tensor = test_tensor(L, index)) ? 'T' : '?';
  }
}

static inline bool fits(int letter, char given) {
  return given == letter || (letter == 'V' && (given == 'T' || given == 'N')) ||
         (letter == 'D' && (given == 'N' || given == 'L'));
}

static bool match_rest(const char *signature, const char *given, int index, int *at) {
  for (; *signature && *signature < 'a'; signature++) {
    if (!fits(*signature, *given++)) return false;
    *at++ = index++;
  }
  if (!*signature) return !*given;
  bool last_resort = *signature == 't';
  *at = 0;
  if (last_resort && match_rest(signature + 1, given, index, at + 1)) return true;
  if (fits(*signature - 'a' + 'A', *given) &&
      match_rest(signature + 1, given + 1, index + 1, at + 1)) {
    *at = index;
    return true;
  }
  return !last_resort && match_rest(signature + 1, given, index, at + 1);
}

static int argument_count(lua_State *L) {
  int count = lua_gettop(L);
  while (count > 0 && lua_isnil(L, count)) count--;
  return count;
}

// Refuses a second result as the last argument, if the call would be complete without it.
static void refuse_ambiguous_ending(lua_State *L, const char *signature, const char *given,
                                    const Match *match) {
  int count = (int)strlen(given), at[MAX_LETTERS];
  if (!((const TensorObject *)match->tensor[count])->values_id ||
      !match_rest(signature, format_text("%.*s", count - 1, given).text, 1, at))
    return;
  // A tensor with no dimensions can only be meant as a result.
  bool starts_empty = match->tensor[1] && match->tensor[1]->shape.rank == 0;
  for (int i = 0; starts_empty && signature[i]; i++)
    if (at[i] == 1 && signature[i] != 't') return;
  refuse_second_result(L, count);
}

bool match_arguments(lua_State *L, const char *signature, Match *match) {
  char given[MAX_LETTERS + 1] = "";
  int count = argument_count(L);
  *match = (Match){0};
  if (count > MAX_LETTERS) return false;
  for (int i = 0; i < count; i++) given[i] = letter_of(L, i + 1, &match->tensor[i + 1]);
  if (count > 1 && given[count - 1] == 'T' && given[count - 2] == 'T')
    refuse_ambiguous_ending(L, signature, given, match);
  return match_rest(signature, given, 1, match->at);
}

void raise_overload(lua_State *L, const char *expected) {
  if (called_as_method(L)) check_tensor(L, 1);
  if (argument_count(L) > 0) refuse_second_result(L, argument_count(L));
  Text given = {""};
  for (int index = 1; index <= argument_count(L) && index <= MAX_LETTERS + 1; index++)
    given = format_text("%s%s%s", given.text, index > 1 ? ", " : "", value_text(L, index).text);
  raise_error(L, "expected %s, but got (%s)%s", expected, given.text,
              called_as_method(L) ? ", counting self" : "");
}

Match check_arguments(lua_State *L, const char *signature, const char *expected) {
  Match match;
  if (!match_arguments(L, signature, &match)) raise_overload(L, expected);
  return match;
}
