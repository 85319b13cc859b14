// cat and stack.
#include "core/ops/join.h"

#include "binding/arguments.h"
#include "binding/module.h"
#include "binding/overloads.h"
#include "binding/second_result.h"
#include "binding/tape.h"
#include "binding/tensor.h"

enum { CAT, STACK };

static int check_joined_dimension(lua_State *L, int index, const Join *join) {
  int rank = 1;
  for (int i = 0; i < join->count; i++)
    if (join->tensors[i]->shape.rank > rank) rank = join->tensors[i]->shape.rank;
  if (!index) return join->stacks ? 0 : rank - 1;
  if (join->stacks) return check_dimension(L, index, rank + 1);
  return check_dimension(L, index, lua_tonumber(L, index) < 0 ? rank : MAX_RANK);
}

static Join read_join(lua_State *L, const Tensor *const *tensors, int count, int dimension_index) {
  Join join = {tensors, count, .stacks = call_variant(L) == STACK};
  join.dimension = check_joined_dimension(L, dimension_index, &join);
  return join;
}

static Status join_at(lua_State *L, Tensor *result, const Tensor *const *tensors, int count,
                      int dimension_index) {
  Join join = read_join(L, tensors, count, dimension_index);
  return tensor_join(result, &join);
}

static int record_join(lua_State *L, int result_index, int list, Join join) {
  return TAPE_BEFORE(L, join.tensors[0], "cat", result_index,
                     .setting = {join.dimension + 1, join.stacks}, .list = list);
}

// The list is read anew for each try, since a finaliser may have changed it in between.
static const Tensor *const *read_list(lua_State *L, int list, const Tensor **tensors, int count) {
  for (int i = 0; i < count; i++) {
    lua_rawgeti(L, list, i + 1);
    tensors[i] = test_tensor(L, lua_gettop(L));
    if (!tensors[i])
      raise_error(L, "entry %d of the list must be a tensor, not %s", i + 1,
                  value_text(L, -1).text);
    lua_pop(L, 1);
  }
  return tensors;
}

static int join_list(lua_State *L) {
  enum { RESULT, LIST, DIMENSION };
  Match match = check_arguments(L, "tLn", "([result,] {tensors} [, dimension])");
  int list = match.at[LIST];
  int count = (int)check_array(L, list, "the list");
  if (count == 0) raise_error(L, "the list has no tensors");
  refuse_second_result_in_list(L, list, count);
  const Tensor **tensors = lua_newuserdata(L, count * sizeof(const Tensor *));
  int entry = 0;
  if (session_of(L)->autograd.recording)
    entry =
        record_join(L, match.at[RESULT], list,
                    read_join(L, read_list(L, list, tensors, count), count, match.at[DIMENSION]));
  Tensor *result = push_result(L, match.at[RESULT]);
  RUN(L, join_at(L, result, read_list(L, list, tensors, count), count, match.at[DIMENSION]));
  if (entry) tape_after(L, entry, -1, 0);
  return 1;
}

static int cat(lua_State *L) {
  enum { RESULT, FIRST, SECOND, DIMENSION };
  if (lua_istable(L, 1) || lua_istable(L, 2)) return join_list(L);
  const Tensor *first = test_tensor(L, 1);
  if (first && !first->torch7_rules && test_tensor(L, 2) && test_tensor(L, 3)) {
    refuse_second_result(L, lua_gettop(L));
    raise_error(L, "three or more tensors need a list. To join them all write gpu.cat({a, b, c} "
                   "[, dimension]); to write into the first, gpu.cat(a, {b, c} [, dimension])");
  }
  Match match = check_arguments(
      L, "tTTn", "(first, second [, dimension]) or ([result,] {tensors} [, dimension])");
  const Tensor *pair[] = {match.tensor[match.at[FIRST]], match.tensor[match.at[SECOND]]};
  int entry = 0;
  if (autograd_of(pair[0])->recording) {
    lua_createtable(L, 2, 0);
    for (int i = 0; i < 2; i++) {
      lua_pushvalue(L, match.at[FIRST + i]);
      lua_rawseti(L, -2, i + 1);
    }
    entry =
        record_join(L, match.at[RESULT], lua_gettop(L), read_join(L, pair, 2, match.at[DIMENSION]));
  }
  Tensor *result = push_result(L, match.at[RESULT]);
  RUN(L, join_at(L, result, pair, 2, match.at[DIMENSION]));
  if (entry) tape_after(L, entry, -1, 0);
  return 1;
}

void open_join(lua_State *L) {
  define_both(L, (const Function[]){{"cat", cat, CAT}, {"stack", join_list, STACK}, {NULL}});
}
