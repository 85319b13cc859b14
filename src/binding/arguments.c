#include "binding/arguments.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <strings.h>

#include "binding/second_result.h"

static Text string_text(const char *string, size_t length) {
  enum { SHOWN = 60 };
  char shown[SHOWN + 1] = "";
  for (size_t i = 0; i < length && i < SHOWN; i++)
    shown[i] = iscntrl((unsigned char)string[i]) ? '?' : string[i];
  return format_text("\"%s%s\"", shown, length > SHOWN ? "..." : "");
}

Text value_text(lua_State *L, int index) {
  switch (lua_type(L, index)) {
  case LUA_TNONE:
  case LUA_TNIL: return format_text("nil");
  case LUA_TBOOLEAN: return format_text("%s", lua_toboolean(L, index) ? "true" : "false");
  case LUA_TNUMBER: return number_text(lua_tonumber(L, index));
  case LUA_TSTRING: return string_text(lua_tostring(L, index), lua_rawlen(L, index));
  default:
    return format_text("%s %s", test_object(L, index, TYPE_EVENT) ? "an" : "a",
                       type_noun(L, index));
  }
}

void raise_expected(lua_State *L, int index, const char *what, const char *expected) {
  refuse_second_result(L, index);
  raise_error(L, "%s must be %s, not %s", what, expected, value_text(L, index).text);
}

double check_number(lua_State *L, int index, const char *what) {
  if (lua_type(L, index) != LUA_TNUMBER) raise_expected(L, index, what, "a number");
  return lua_tonumber(L, index);
}

Scalar check_scalar(lua_State *L, int index, const char *what) {
  if (lua_isinteger(L, index)) return scalar_from_integer(lua_tointeger(L, index));
  return scalar_from_real(check_number(L, index, what));
}

int64_t check_integer(lua_State *L, int index, const char *what) {
  double number = lua_type(L, index) == LUA_TNUMBER ? lua_tonumber(L, index) : NAN;
  if (number != trunc(number)) raise_expected(L, index, what, "a whole number");
  // Callers may add two of these without overflow.
  if (fabs(number) >= 0x1p62) raise_expected(L, index, what, "within 2^62 of zero");
  return lua_isinteger(L, index) ? lua_tointeger(L, index) : (int64_t)number;
}

int64_t check_count(lua_State *L, int index, const char *what) {
  int64_t count = check_integer(L, index, what);
  if (count < 0) raise_expected(L, index, what, "0 or more");
  return count;
}

bool check_boolean(lua_State *L, int index, const char *what) {
  if (!lua_isboolean(L, index)) raise_expected(L, index, what, "true or false");
  return lua_toboolean(L, index);
}

const char *check_string(lua_State *L, int index, const char *what) {
  if (lua_type(L, index) != LUA_TSTRING) raise_expected(L, index, what, "a string");
  const char *string = lua_tostring(L, index);
  if (strlen(string) != lua_rawlen(L, index)) raise_expected(L, index, what, "free of zero bytes");
  return string;
}

Dtype check_dtype(lua_State *L, int index, const char *what) {
#define LISTED(name, CONSTANT, Stored, Value) ", " #name
  Dtype dtype;
  if (lua_type(L, index) == LUA_TSTRING && dtype_from_name(check_string(L, index, what), &dtype))
    return dtype;
  raise_expected(L, index, what, format_text("one of %s", &DTYPES(LISTED)[2]).text);
}

void check_function(lua_State *L, int index, const char *what) {
  if (lua_isfunction(L, index)) return;
  if (!luaL_getmetafield(L, index, "__call")) raise_expected(L, index, what, "a function");
  lua_pop(L, 1);
}

static const char *skip_spaces(const char *text) {
  while (isspace((unsigned char)*text)) text++;
  return text;
}

// NaN for anything else.
static double parse_bytes(const char *text) {
  static const char units[] = "kmgtp";
  double amount = 0;
  text = read_decimal(skip_spaces(text), &amount);
  if (!text) return NAN;

  text = skip_spaces(text);
  const char *unit = *text ? strchr(units, tolower((unsigned char)*text)) : NULL;
  if (unit) text += strncasecmp(text + 1, "i", 1) == 0 ? 2 : 1;
  if (strncasecmp(text, "b", 1) == 0) text++;
  if (*skip_spaces(text)) return NAN;
  return unit ? round(ldexp(amount, 10 * (int)(unit - units + 1))) : amount;
}

size_t check_bytes(lua_State *L, int index, const char *what) {
  int type = lua_type(L, index);
  double bytes = type == LUA_TSTRING   ? parse_bytes(check_string(L, index, what))
                 : type == LUA_TNUMBER ? lua_tonumber(L, index)
                                       : NAN;
  if (!(bytes >= 0 && bytes < 0x1p62 && bytes == trunc(bytes)))
    raise_expected(L, index, what, "a whole number of bytes, or a size such as \"8GiB\"");
  return (size_t)bytes;
}

void check_no_more(lua_State *L, int count) {
  for (int index = lua_gettop(L); index > count; index--) {
    if (lua_isnil(L, index)) continue;
    refuse_second_result(L, index);
    raise_error(L, "did not expect argument %d (%s)", index - called_as_method(L),
                value_text(L, index).text);
  }
}

static bool is_listed(lua_State *L, int index, const char *const *names) {
  for (; *names && lua_type(L, index) == LUA_TSTRING; names++)
    if (strcmp(*names, lua_tostring(L, index)) == 0) return true;
  return false;
}

void check_options(lua_State *L, int index, const char *const *names) {
  if (lua_isnoneornil(L, index)) return;
  if (!lua_istable(L, index)) raise_expected(L, index, "the options", "a table");
  index = lua_absindex(L, index);
  for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1)) {
    if (is_listed(L, -2, names)) continue;
    Text list = format_text("%s", names[0]);
    for (int i = 1; names[i]; i++) list = format_text("%s, %s", list.text, names[i]);
    raise_error(L, "there is no option %s; the options are %s", value_text(L, -2).text, list.text);
  }
}

bool push_option(lua_State *L, int index, const char *name) {
  if (!lua_istable(L, index)) return false;
  lua_getfield(L, index, name);
  if (!lua_isnil(L, -1)) return true;
  lua_pop(L, 1);
  return false;
}

int64_t check_array(lua_State *L, int index, const char *what) {
  if (!lua_istable(L, index)) raise_expected(L, index, what, "a table");
  index = lua_absindex(L, index);
  int64_t length = (int64_t)lua_rawlen(L, index);
  for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1)) {
    double key = lua_type(L, -2) == LUA_TNUMBER ? lua_tonumber(L, -2) : 0;
    if (key < 1 || key > (double)length || key != trunc(key))
      raise_error(L, "%s must be a plain array, but has the key %s besides its %" PRId64 " entries",
                  what, value_text(L, -2).text, length);
  }
  return length;
}

void push_integer(lua_State *L, int64_t integer) { lua_pushinteger(L, (lua_Integer)integer); }

void push_scalar(lua_State *L, Dtype dtype, Scalar scalar) {
  if (!dtype_is_float(dtype))
    push_integer(L, scalar.integer);
  else // LuaJIT would take some NaN bit patterns for other types
    lua_pushnumber(L, isnan(scalar.real) ? NAN : scalar.real);
}

void set_count(lua_State *L, const char *name, size_t count) {
  push_integer(L, (int64_t)count);
  lua_setfield(L, -2, name);
}
