// Reading plain Lua values. `what` names the value in errors: "the length", "option 'dtype'".
#pragma once

#include "binding/call.h"
#include "core/base/dtype.h"
#include "core/base/text.h"

// A value as the user would write it, shortened and made harmless: 2.5, "abc", a table, nil.
Text value_text(lua_State *L, int index);
// Raises "<what> must be <expected>, not <value>".
_Noreturn void raise_expected(lua_State *L, int index, const char *what, const char *expected);

double check_number(lua_State *L, int index, const char *what);
int64_t check_integer(lua_State *L, int index, const char *what);
int64_t check_count(lua_State *L, int index, const char *what); // 0 or more
bool check_boolean(lua_State *L, int index, const char *what);
const char *check_string(lua_State *L, int index, const char *what); // with no zero byte
Scalar check_scalar(lua_State *L, int index, const char *what);
Dtype check_dtype(lua_State *L, int index, const char *what);
void check_function(lua_State *L, int index, const char *what);
// The length of a table that has no other keys.
int64_t check_array(lua_State *L, int index, const char *what);
// Bytes, or text such as "8G", "512 MiB" or "1.5gb". Every unit is a power of 1024.
size_t check_bytes(lua_State *L, int index, const char *what);
// Refuses arguments after the first `count`, trailing nils aside.
void check_no_more(lua_State *L, int count);

// The value must be nil or a table whose keys are all among `names`, which ends with NULL.
void check_options(lua_State *L, int index, const char *const *names);
// Pushes the option and returns true if it is given; otherwise pushes nothing.
bool push_option(lua_State *L, int index, const char *name);

void push_integer(lua_State *L, int64_t integer);
void push_scalar(lua_State *L, Dtype dtype, Scalar scalar);
// Sets a field of the table on top of the stack.
void set_count(lua_State *L, const char *name, size_t count);
