#include "binding/device.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "binding/arguments.h"
#include "binding/device_facts.h"
#include "core/device/gpus.h"
#include "core/select/selection.h"

// In the registry: each device's Lua value, by its index.
static const char device_values[] = "gpu.devices";

void push_device(lua_State *L, Device *device) {
  lua_getfield(L, LUA_REGISTRYINDEX, device_values);
  lua_rawgeti(L, -1, device->index);
  if (lua_isnil(L, -1)) {
    lua_pop(L, 1);
    *(Device **)push_object(L, TYPE_DEVICE, sizeof(Device *)) = device;
    lua_pushvalue(L, -1);
    lua_rawseti(L, -3, device->index);
  }
  lua_remove(L, -2);
}

static Status read_device_spec(lua_State *L, int index, DeviceSpec *spec) {
  Device **device = test_object(L, index, TYPE_DEVICE);
  if (device) {
    *spec = (DeviceSpec){SPEC_DEVICE, *device};
    return STATUS_OK;
  }
  if (lua_type(L, index) == LUA_TNUMBER)
    return device_spec_from_number(lua_tonumber(L, index), spec);
  if (lua_type(L, index) != LUA_TSTRING)
    raise_expected(L, index, "the device",
                   "a GPU's number, UUID or PCI address, \"auto\", \"rank\", \"cpu\" or a device");
  return device_spec_from_text(check_string(L, index, "the device"), spec);
}

static Status choose(lua_State *L, const Request *request, Commitment commitment, Device **device) {
  return selection_choose(session_of(L), request, commitment, device);
}

// Raises "gpu.use(0): …", for the calls whose first argument is a device spec.
static void check_choice(lua_State *L, const char *call, Status status) {
  if (status == STATUS_OK) return;
  if (status == STATUS_INTERRUPTED) check_status(L, status);
  char message[MESSAGE_SIZE];
  snprintf(message, sizeof message, "%s", failure_message());
  Device **device = test_object(L, 1, TYPE_DEVICE);
  Text which = device ? format_text("%s", (*device)->label) : value_text(L, 1);
  luaL_error(L, "gpu.%s(%s): %s", call, which.text, message);
  __builtin_unreachable();
}

Device *check_device(lua_State *L, int index) {
  Request request = {0};
  Device *device;
  check_status(L, read_device_spec(L, index, &request.spec));
  if (request.spec.kind == SPEC_DEVICE) return request.spec.device;
  check_status(L, choose(L, &request, CHOICE_CLAIM, &device));
  return device;
}

Device *selected_device(lua_State *L) {
  Session *session = session_of(L);
  if (session->selected) return session->selected;
  Request request = {0};
  Device *device = NULL;
  Status status = device_spec_from_number(1, &request.spec);
  if (status == STATUS_OK) status = choose(L, &request, CHOICE_START, &device);
  if (status != STATUS_OK)
    raise_error(L, "no device is selected, and %s. To run on the CPU, call gpu.use(\"cpu\")",
                failure_message());
  return session->selected = device;
}

// A bare number of bytes below `least` was surely meant in another unit.
static size_t check_memory_size(lua_State *L, const char *what, size_t least) {
  size_t bytes = check_bytes(L, -1, what);
  bool has_unit = lua_type(L, -1) == LUA_TSTRING && strpbrk(lua_tostring(L, -1), "bBkKmMgGtTpP");
  if (bytes && bytes < least && !has_unit)
    raise_error(L, "%s is in bytes, and %d is too few to be meant. Give a unit, as in \"%d%s\"",
                what, (int)bytes, (int)bytes, bytes < 1000 ? "GiB" : "MiB");
  return bytes;
}

static void read_conditions(lua_State *L, int index, Request *request) {
  if (push_option(L, index, "memory"))
    request->memory = check_memory_size(L, "option 'memory'", 1 << 20);
  // The string stays on the stack for as long as the request is in use.
  if (push_option(L, index, "name")) request->name = check_string(L, -1, "option 'name'");
  if (push_option(L, index, "exclusive"))
    request->exclusive = check_boolean(L, -1, "option 'exclusive'");
  if (push_option(L, index, "wait")) {
    request->wait = check_number(L, -1, "option 'wait'");
    if (!(request->wait >= 0))
      raise_expected(L, lua_gettop(L), "option 'wait'", "a number of seconds, 0 or more");
  }
}

static bool read_fallback(lua_State *L, int index) {
  if (!push_option(L, index, "fallback")) return false;
  if (lua_isboolean(L, -1) && !lua_toboolean(L, -1)) return false;
  DeviceSpec spec;
  Device **device = test_object(L, -1, TYPE_DEVICE);
  if (device && *device == device_cpu()) return true;
  if (lua_type(L, -1) != LUA_TSTRING || !strcasestr(lua_tostring(L, -1), "cpu") ||
      device_spec_from_text(check_string(L, -1, "option 'fallback'"), &spec) != STATUS_OK)
    raise_expected(L, lua_gettop(L), "option 'fallback'", "\"cpu\"");
  return true;
}

static bool read_limit(lua_State *L, int index, size_t *limit) {
  if (!push_option(L, index, "limit")) return false;
  bool is_none = lua_type(L, -1) == LUA_TNUMBER && lua_tonumber(L, -1) == HUGE_VAL;
  *limit = is_none ? SIZE_MAX : check_memory_size(L, "option 'limit'", 1000);
  return true;
}

// A refusal that gives each GPU a line becomes one line.
static void announce_fallback(lua_State *L) {
  const char *reason = luaL_gsub(L, luaL_gsub(L, failure_message(), ":\n  ", ": "), "\n  ", "; ");
  fprintf(stderr, "gpu: using the CPU, because %s\n", reason);
}

static int use(lua_State *L) {
  static const char *const names[] = {"fallback", "memory", "name", "exclusive",
                                      "wait",     "limit",  NULL};
  check_no_more(L, 2);
  lua_settop(L, 2);
  check_options(L, 2, names);
  Request request = {0};
  size_t limit = SIZE_MAX;
  read_conditions(L, 2, &request);
  bool may_fall_back = read_fallback(L, 2), has_limit = read_limit(L, 2, &limit);

  Device *device = NULL;
  Status status = read_device_spec(L, 1, &request.spec);
  if (status == STATUS_OK) status = choose(L, &request, CHOICE_START, &device);
  if (status == STATUS_UNAVAILABLE && may_fall_back) {
    announce_fallback(L);
    status = choose(L, &(Request){{SPEC_DEVICE, device_cpu()}}, CHOICE_START, &device);
  }
  check_choice(L, "use", status);
  if (has_limit) device->limit = limit;
  session_of(L)->selected = device;
  push_device(L, device);
  return 1;
}

static int with(lua_State *L) {
  check_function(L, 2, "the second argument");
  Session *session = session_of(L);
  Device *previous = session->selected, *device = NULL;
  Request request = {0};
  check_choice(L, "with", read_device_spec(L, 1, &request.spec));
  check_choice(L, "with", choose(L, &request, CHOICE_START, &device));

  session->selected = device;
  bool returned = call_protected(L, 2);
  check_outcome(L, returned, session_reselect(session, previous));
  return lua_gettop(L) - 1;
}

static int find(lua_State *L) {
  check_no_more(L, 1);
  Request request = {0};
  Device *device = NULL;
  check_choice(L, "device", read_device_spec(L, 1, &request.spec));
  check_choice(L, "device", choose(L, &request, CHOICE_LOOK, &device));
  push_device(L, device);
  return 1;
}

static int current(lua_State *L) {
  check_no_more(L, 0);
  Device *device = session_of(L)->selected;
  if (device)
    push_device(L, device);
  else
    lua_pushnil(L);
  return 1;
}

static int count(lua_State *L) {
  check_no_more(L, 0);
  Problem why;
  int gpus = gpus_count(&why);
  lua_pushinteger(L, gpus);
  if (gpus) return 1;
  lua_pushfstring(L, "%s. %s", why.cause, why.remedy);
  return 2;
}

// claim(spec, conditions): chooses as `use` does, but starts nothing. Returns the device, or nil,
// the reason, and whether the spec itself was at fault.
static int claim(lua_State *L) {
  lua_settop(L, 2);
  Request request = {0};
  Device *device = NULL;
  read_conditions(L, 2, &request);
  Status status = read_device_spec(L, 1, &request.spec);
  if (status == STATUS_OK) status = choose(L, &request, CHOICE_CLAIM, &device);
  if (status == STATUS_INTERRUPTED) check_status(L, status);
  if (status == STATUS_OK) {
    push_device(L, device);
    return 1;
  }
  lua_pushnil(L);
  lua_pushstring(L, failure_message());
  lua_pushboolean(L, status == STATUS_INVALID);
  return 3;
}

void open_device(lua_State *L) {
  static const Function functions[] = {{"use", use},         {"with", with},   {"device", find},
                                       {"current", current}, {"count", count}, {NULL}};
  static const Function internals[] = {{"claim", claim}, {NULL}};
  lua_newtable(L);
  lua_setfield(L, LUA_REGISTRYINDEX, device_values);
  define_functions(L, functions);
  define_internals(L, internals);
  open_device_facts(L);
  open_process(L);
}
