// The group that gpu.distributed returns.
#include "core/distributed/group.h"

#include <string.h>

#include "binding/arguments.h"
#include "binding/device.h"
#include "binding/module.h"
#include "binding/placement.h"
#include "binding/tensor.h"
#include "core/runtime/task.h"
#include "core/tensor/copy.h"

// joinGroup(rank, size, timeout, identity, folder): the group, or nil and why not. The last two are
// for a size above 1.
static int join(lua_State *L) {
  Membership membership = {(int)check_count(L, 1, "the rank") - 1,
                           (int)check_count(L, 2, "the size"),
                           .timeout = check_number(L, 3, "the timeout")};
  Group *group = push_object(L, TYPE_GROUP, sizeof *group);
  group->membership = membership;
  if (membership.size == 1) return 1;

  group->membership.job = job_number(check_string(L, 4, "option 'job'"));
  const char *folder = check_string(L, 5, "option 'folder'");
  Status status = group_join(group, place_on(L, selected_device(L)), folder);
  if (status == STATUS_OK) return 1;
  if (status == STATUS_INTERRUPTED) check_status(L, status);
  lua_pushnil(L);
  lua_pushstring(L, failure_message());
  return 2;
}

static const Group *check_group(lua_State *L) {
  const Group *group = check_object(L, 1, TYPE_GROUP);
  session_of(L);
  if (group->membership.size > 1 && !group->place) raise_error(L, "this group has been collected");
  return group;
}

// A number travels as a float64, and reading the result waits.
static const Tensor *check_operand(lua_State *L, const Group *group) {
  check_no_more(L, 3);
  const Tensor *given = test_tensor(L, 2);
  if (given) return given;
  if (lua_type(L, 2) != LUA_TNUMBER) raise_expected(L, 2, "argument 1", "a tensor or a number");
  check_status(L, check_not_recording(session_of(L), "sharing a number"));
  lua_settop(L, 3);
  Placement placement = {.dtype = DTYPE_FLOAT64,
                         .device = group->place ? group->place->device : device_cpu()};
  const Tensor *tensor = push_placed(L, &placement, &(Shape){1, {1}});
  RUN(L, tensor_write(tensor, &(double){lua_tonumber(L, 2)}));
  return tensor;
}

static int push_operand(lua_State *L, const Tensor *tensor) {
  lua_pushvalue(L, 2);
  if (lua_type(L, 2) != LUA_TNUMBER) return 1;
  Scalar value;
  RUN(L, tensor_read_scalar(tensor, &value));
  bool stays_integer = lua_isinteger(L, 2) && value.real == (double)value.integer;
  push_scalar(L, stays_integer ? DTYPE_INT64 : DTYPE_FLOAT64, value);
  return 1;
}

static Combination check_combination(lua_State *L, int index) {
  static const char *const names[] = {[COMBINE_SUM] = "sum",
                                      [COMBINE_MEAN] = "mean",
                                      [COMBINE_MIN] = "min",
                                      [COMBINE_MAX] = "max",
                                      [COMBINE_PROD] = "prod"};
  if (lua_isnoneornil(L, index)) return COMBINE_SUM;
  for (size_t i = 0; lua_type(L, index) == LUA_TSTRING && i < sizeof names / sizeof *names; i++)
    if (strcmp(check_string(L, index, "the operation"), names[i]) == 0) return (Combination)i;
  raise_expected(L, index, "the operation", "one of sum, mean, min, max, prod");
}

static int all_reduce(lua_State *L) {
  const Group *group = check_group(L);
  Combination combination = check_combination(L, 3);
  const Tensor *tensor = check_operand(L, group);
  RUN(L, group_reduce(group, tensor, combination));
  return push_operand(L, tensor);
}

static int broadcast(lua_State *L) {
  const Group *group = check_group(L);
  int size = group->membership.size;
  int64_t root = lua_isnoneornil(L, 3) ? 1 : check_integer(L, 3, "the root");
  if (root < 1 || root > size)
    raise_expected(L, 3, "the root", format_text("a rank from 1 to %d", size).text);
  const Tensor *tensor = check_operand(L, group);
  RUN(L, group_broadcast(group, tensor, (int)root - 1));
  return push_operand(L, tensor);
}

static int all_gather(lua_State *L) {
  const Group *group = check_group(L);
  const Tensor *tensor = check_tensor(L, 2);
  check_no_more(L, 2);
  Tensor *result = push_result(L, 0);
  RUN(L, group_gather(group, result, tensor));
  return 1;
}

static int barrier(lua_State *L) {
  const Group *group = check_group(L);
  check_no_more(L, 1);
  check_status(L, group_barrier(group, session_of(L)));
  return 0;
}

static int index_group(lua_State *L) {
  const Membership *membership = &((Group *)check_object(L, 1, TYPE_GROUP))->membership;
  const char *key = lua_type(L, 2) == LUA_TSTRING ? lua_tostring(L, 2) : "";
  if (strcmp(key, "rank") == 0) {
    lua_pushinteger(L, membership->rank + 1);
  } else if (strcmp(key, "size") == 0) {
    lua_pushinteger(L, membership->size);
  } else {
    push_methods(L, TYPE_GROUP);
    lua_getfield(L, -1, key);
  }
  return 1;
}

static int describe(lua_State *L) {
  const Group *group = check_object(L, 1, TYPE_GROUP);
  lua_pushfstring(L, "rank %d of %d%s%s", group->membership.rank + 1, group->membership.size,
                  group->place ? " on " : "", group->place ? group->place->device->label : "");
  return 1;
}

static int collect_group(lua_State *L) {
  group_leave(check_object(L, 1, TYPE_GROUP));
  return 0;
}

void open_group(lua_State *L) {
  static const Function methods[] = {{"allReduce", all_reduce}, {"broadcast", broadcast},
                                     {"allGather", all_gather}, {"barrier", barrier},
                                     {"__index", index_group},  {"__tostring", describe},
                                     {"__gc", collect_group},   {NULL}};
  define_internals(L, (const Function[]){{"joinGroup", join}, {NULL}});
  define_methods(L, TYPE_GROUP, methods);
}
