// Buffers: raw bytes on a device. Each holds a vector of uint8.
#include <inttypes.h>

#include "binding/arguments.h"
#include "binding/memory.h"
#include "binding/module.h"
#include "binding/placement.h"
#include "binding/tensor.h"
#include "core/ops/map.h"
#include "core/tensor/copy.h"
#include "core/tensor/view.h"

static Tensor *check_buffer(lua_State *L, int index) { return check_alive(L, index, TYPE_BUFFER); }

static int collect_buffer(lua_State *L) {
  tensor_release(check_object(L, 1, TYPE_BUFFER));
  return 0;
}

static int create(lua_State *L) {
  static const char *const options[] = {"device", "pinned", NULL};
  bool has_content = lua_type(L, 1) == LUA_TSTRING;
  if (!has_content && lua_type(L, 1) != LUA_TNUMBER)
    raise_expected(L, 1, "the first argument", "a number of bytes or a string");
  Shape shape = {1, {has_content ? (int64_t)lua_rawlen(L, 1) : check_count(L, 1, "the size")}};
  check_no_more(L, 2);
  Placement placement = {.dtype = DTYPE_UINT8};
  read_placement(L, 2, options, &placement);

  collect_if_due(L);
  Tensor *buffer = push_object(L, TYPE_BUFFER, sizeof *buffer);
  create_placed(L, &placement, &shape, buffer);
  RUN(L, has_content ? tensor_write(buffer, lua_tostring(L, 1))
                     : tensor_fill(buffer, scalar_from_integer(0)));
  return 1;
}

// The bytes from the position at `index`, which defaults to 1. A length of -1 takes the rest.
static Tensor check_span(lua_State *L, int index, int64_t length) {
  Tensor span = *check_buffer(L, 1);
  int64_t size = span.shape.size[0],
          start = lua_isnoneornil(L, index) ? 0 : check_integer(L, index, "the position") - 1;
  if (start < 0 || start > size)
    raise_error(L,
                "position %" PRId64 " is outside a buffer of %" PRId64 " bytes, which count from 1",
                start + 1, size);
  if (view_narrow(&span, 0, start, length < 0 ? size - start : length) != STATUS_OK)
    raise_error(L, "%" PRId64 " bytes from position %" PRId64 " do not fit a buffer of %" PRId64,
                length, start + 1, size);
  return span;
}

static int write_bytes(lua_State *L) {
  check_buffer(L, 1);
  if (lua_type(L, 2) != LUA_TSTRING) raise_expected(L, 2, "the bytes", "a string");
  check_no_more(L, 3);
  Tensor span = check_span(L, 3, (int64_t)lua_rawlen(L, 2));
  RUN(L, tensor_write(&span, lua_tostring(L, 2)));
  lua_settop(L, 1);
  return 1;
}

static int read_bytes(lua_State *L) {
  check_no_more(L, 3);
  Tensor span = check_span(L, 2, lua_isnoneornil(L, 3) ? -1 : check_count(L, 3, "the length"));
  return push_bytes(L, &span);
}

static int copy(lua_State *L) {
  Tensor *to = check_buffer(L, 1), *from = check_buffer(L, 2);
  check_no_more(L, 2);
  if (tensor_count(to) != tensor_count(from))
    raise_error(
        L, "cannot copy %" PRId64 " bytes into a buffer of %" PRId64 ": the sizes must be equal",
        tensor_count(from), tensor_count(to));
  RUN(L, tensor_copy(to, from));
  lua_settop(L, 1);
  return 1;
}

static int fill(lua_State *L) {
  Tensor *buffer = check_buffer(L, 1);
  int64_t byte = check_integer(L, 2, "the byte");
  if (byte < 0 || byte > UINT8_MAX) raise_expected(L, 2, "the byte", "from 0 to 255");
  check_no_more(L, 2);
  RUN(L, tensor_fill(buffer, scalar_from_integer(byte)));
  lua_settop(L, 1);
  return 1;
}

static int view(lua_State *L) {
  Tensor tensor = *check_buffer(L, 1);
  int64_t bytes = tensor_count(&tensor);
  tensor.dtype = check_dtype(L, 2, "the dtype");
  int64_t element = (int64_t)dtype_size(tensor.dtype);
  Shape shape = lua_gettop(L) > 2 ? check_sizes(L, 3) : (Shape){1, {-1}};
  for (int d = 0; d < shape.rank; d++) {
    if (shape.size[d] != -1) continue;
    if (bytes % element != 0)
      raise_error(L, "%" PRId64 " bytes are not a whole number of %s elements", bytes,
                  dtype_name(tensor.dtype));
    check_status(L, shape_infer(&shape, bytes / element));
  }
  check_status(L, shape_check(&shape));
  tensor_set_contiguous(&tensor, &shape);
  if (tensor_count(&tensor) * element > bytes)
    raise_error(L, "a %s tensor takes %" PRId64 " bytes, but the buffer has %" PRId64,
                tensor_text(&tensor).text, tensor_count(&tensor) * element, bytes);
  return push_view(L, 0, &tensor);
}

static int length(lua_State *L) {
  push_integer(L, tensor_count(check_buffer(L, 1)));
  return 1;
}

static int describe(lua_State *L) {
  const Tensor *buffer = check_object(L, 1, TYPE_BUFFER);
  const Storage *storage = buffer->storage;
  if (!storage || storage->freed)
    lua_pushliteral(L, "freed buffer");
  else
    lua_pushfstring(L, "%sbuffer of %s on %s", storage->pinned_by ? "pinned " : "",
                    bytes_text(tensor_count(buffer)).text, storage->place->device->label);
  return 1;
}

void open_buffer(lua_State *L) {
  static const Function methods[] = {{"__gc", collect_buffer},
                                     {"__close", free_memory_object, TYPE_BUFFER},
                                     {"free", free_memory_object, TYPE_BUFFER},
                                     {"isFreed", push_is_freed, TYPE_BUFFER},
                                     {"pointer", push_pointer, TYPE_BUFFER},
                                     {"device", push_owning_device, TYPE_BUFFER},
                                     {"isPinned", push_is_pinned, TYPE_BUFFER},
                                     {"write", write_bytes},
                                     {"read", read_bytes},
                                     {"copy", copy},
                                     {"fill", fill},
                                     {"view", view},
                                     {"size", length},
                                     {"__len", length},
                                     {"__tostring", describe},
                                     {NULL}};
  define_methods(L, TYPE_BUFFER, methods);
  define_functions(L, (const Function[]){{"buffer", create}, {NULL}});
}
