// gpu.kernel, and the kernels that it returns.
#include "core/ops/kernel.h"

#include "binding/arguments.h"
#include "binding/device.h"
#include "binding/module.h"
#include "binding/placement.h"
#include "binding/tensor.h"

// The strings stay alive in the array.
static int read_compiler_options(lua_State *L, int index, const char **options) {
  int64_t count = check_array(L, index, "option 'flags'");
  if (count > MAX_COMPILER_OPTIONS)
    raise_error(L, "option 'flags' may have %d entries at most", MAX_COMPILER_OPTIONS);
  for (int i = 0; i < count; i++) {
    lua_rawgeti(L, index, i + 1);
    options[i] = check_string(L, -1, "each of option 'flags'");
    lua_pop(L, 1);
  }
  return (int)count;
}

static const Program *program_on(lua_State *L, Kernel *kernel, Device *device) {
  Place *place = place_on(L, device);
  const Program *program = NULL;
  RUN(L, kernel_program(kernel, place, &program));
  return program;
}

static int create(lua_State *L) {
  static const char *const names[] = {"device", "flags", NULL};
  const char *options[MAX_COMPILER_OPTIONS];
  KernelSource source = {.source = check_string(L, 1, "the source"), .options = options};
  source.name = check_string(L, 2, "the kernel's name");
  check_no_more(L, 3);
  lua_settop(L, 3);
  check_options(L, 3, names);
  if (push_option(L, 3, "flags"))
    source.option_count = read_compiler_options(L, lua_gettop(L), options);
  Device *device = push_option(L, 3, "device") ? check_device(L, lua_gettop(L)) : NULL;

  Kernel **box = push_object(L, TYPE_KERNEL, sizeof(Kernel *));
  RUN(L, kernel_create(&source, box));
  program_on(L, *box, device ? device : selected_device(L));
  return 1;
}

static void read_extents(lua_State *L, const char *name, const char *what, int64_t *extents) {
  const char *expected = "a whole number, or a list of up to 3";
  lua_getfield(L, 2, name);
  extents[1] = extents[2] = 1;
  if (lua_type(L, -1) == LUA_TNUMBER) {
    extents[0] = check_integer(L, -1, what);
  } else {
    int64_t count = lua_istable(L, -1) ? check_array(L, -1, what) : 0;
    if (count < 1 || count > 3) raise_expected(L, -1, what, expected);
    for (int axis = 0; axis < count; axis++) {
      lua_rawgeti(L, -1, axis + 1);
      extents[axis] = check_integer(L, -1, "each size of a grid or a block");
      lua_pop(L, 1);
    }
  }
  lua_pop(L, 1);
}

static Geometry read_geometry(lua_State *L) {
  static const char *const names[] = {"grid", "block", "shared", NULL};
  if (!lua_istable(L, 2))
    raise_expected(L, 2, "the first argument", "launch options such as {grid = 4, block = 256}");
  check_options(L, 2, names);
  Geometry geometry = {0};
  read_extents(L, "grid", "option 'grid'", geometry.grid);
  read_extents(L, "block", "option 'block'", geometry.block);
  if (push_option(L, 2, "shared")) {
    geometry.shared = check_bytes(L, -1, "option 'shared'");
    lua_pop(L, 1);
  }
  return geometry;
}

static Argument read_argument(lua_State *L, int index, int position) {
  switch (lua_type(L, index)) {
  case LUA_TNUMBER:
    return (Argument){GIVEN_NUMBER, lua_isinteger(L, index),
                      .number = check_scalar(L, index, "a number")};
  case LUA_TBOOLEAN:
    return (Argument){GIVEN_BOOLEAN, .number = scalar_from_integer(lua_toboolean(L, index))};
  case LUA_TSTRING:
    return (Argument){GIVEN_BYTES, .bytes = lua_tostring(L, index), .length = lua_rawlen(L, index)};
  default: break;
  }
  const Tensor *tensor = test_tensor(L, index);
  if (tensor) return (Argument){GIVEN_TENSOR, .tensor = tensor};
  if (!test_object(L, index, TYPE_BUFFER))
    raise_expected(L, index, format_text("the value for parameter %d", position).text,
                   "a tensor, a buffer, a number, a boolean or a string");
  return (Argument){GIVEN_BUFFER, .tensor = check_alive(L, index, TYPE_BUFFER)};
}

// Runs on the GPU of its first tensor or buffer, like any other operation.
static int launch(lua_State *L) {
  enum { FIRST = 3 };
  Kernel *kernel = check_open(L, 1, TYPE_KERNEL);
  Geometry geometry = read_geometry(L);
  int count = lua_gettop(L) - FIRST + 1;
  if (count > MAX_PARAMETERS)
    raise_error(L, "a kernel takes %d arguments at most, not %d", MAX_PARAMETERS, count);
  Argument arguments[MAX_PARAMETERS];
  Place *place = NULL;
  for (int i = 0; i < count; i++) {
    arguments[i] = read_argument(L, FIRST + i, i + 1);
    if (arguments[i].tensor && (!place || place->backend->is_host))
      place = tensor_place(arguments[i].tensor);
  }
  if (!place) place = place_on(L, selected_device(L));
  RUN(L, kernel_launch(kernel, place, &geometry, arguments, count));
  return 0;
}

static int attributes(lua_State *L) {
  Kernel *kernel = check_open(L, 1, TYPE_KERNEL);
  check_no_more(L, 2);
  const Program *program = program_on(L, kernel, device_or_selected(L, 2));
  lua_newtable(L);
  set_count(L, "registers", program->registers);
  set_count(L, "maxThreads", program->max_threads);
  set_count(L, "staticShared", program->static_shared);
  set_count(L, "maxShared", program->max_shared);
  lua_newtable(L);
  for (int i = 0; i < program->parameter_count; i++) {
    lua_pushstring(L, parameter_text(&program->parameters[i]).text);
    lua_rawseti(L, -2, i + 1);
  }
  lua_setfield(L, -2, "parameters");
  return 1;
}

static int describe(lua_State *L) {
  lua_pushfstring(L, "kernel %s", kernel_name(check_open(L, 1, TYPE_KERNEL)));
  return 1;
}

static int collect_kernel(lua_State *L) {
  Kernel **box = check_object(L, 1, TYPE_KERNEL);
  if (*box) kernel_destroy(*box);
  *box = NULL;
  return 0;
}

void open_kernel(lua_State *L) {
  static const Function methods[] = {{"__call", launch},
                                     {"attributes", attributes},
                                     {"__tostring", describe},
                                     {"__gc", collect_kernel},
                                     {NULL}};
  define_functions(L, (const Function[]){{"kernel", create}, {NULL}});
  define_methods(L, TYPE_KERNEL, methods);
}
