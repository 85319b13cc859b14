// gpu.copyEach: many copies in few launches.
#include "core/tensor/batched_copy.h"

#include <inttypes.h>

#include "binding/arguments.h"
#include "binding/module.h"
#include "binding/second_result.h"
#include "binding/tensor.h"
#include "core/tensor/copy.h"

enum { TARGETS = 1, SOURCES };

// It stays on the stack, where no finaliser can take it away unnoticed.
static const Tensor *push_entry(lua_State *L, int list, int position) {
  lua_rawgeti(L, list, position);
  const Tensor *tensor = test_tensor(L, lua_gettop(L));
  if (!tensor)
    raise_expected(L, -1,
                   format_text("%s %d", list == TARGETS ? "target" : "source", position).text,
                   "a tensor");
  return tensor;
}

static Copy push_copy(lua_State *L, int position) {
  const Tensor *to = push_entry(L, TARGETS, position);
  return (Copy){to, push_entry(L, SOURCES, position)};
}

static int copy_each(lua_State *L) {
  check_no_more(L, SOURCES);
  int64_t count = check_array(L, TARGETS, "the list of targets");
  int64_t sources = check_array(L, SOURCES, "the list of sources");
  if (sources == count + 1) refuse_second_result_in_list(L, SOURCES, (int)sources);
  if (count != sources)
    raise_error(L, "there are %" PRId64 " targets and %" PRId64 " sources", count, sources);
  luaL_checkstack(L, 2 * (int)(count < MOST_PIECES ? count : MOST_PIECES) + LUA_MINSTACK, NULL);
  for (int position = 1; position <= count; position++) {
    Copy copy = push_copy(L, position);
    check_status(L, check_copy(copy.to, copy.from));
    lua_settop(L, SOURCES);
  }
  bool one_by_one = session_of(L)->autograd.recording;
  for (int position = 1; one_by_one && position <= count; position++) {
    push_copy(L, position);
    call_method(L, "copy", 2);
    lua_pop(L, 1);
  }
  for (int next = 1; !one_by_one && next <= count; next += MOST_PIECES) {
    Copy copies[MOST_PIECES];
    int offered = 0;
    for (; offered < MOST_PIECES && next + offered <= count; offered++)
      copies[offered] = push_copy(L, next + offered);
    for (int done = 0, made = 0; done < offered; done += made)
      RUN(L, tensor_copy_some(copies + done, offered - done, &made));
    lua_settop(L, SOURCES);
  }
  lua_settop(L, TARGETS);
  return 1;
}

void open_batched_copy(lua_State *L) {
  define_functions(L, (const Function[]){{"copyEach", copy_each}, {NULL}});
}
