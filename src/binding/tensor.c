// A tensor's life, its properties, and its conversions.
#include "binding/tensor.h"

#include <string.h>

#include "binding/arguments.h"
#include "binding/device.h"
#include "binding/memory.h"
#include "binding/module.h"
#include "binding/placement.h"
#include "binding/subscript.h"
#include "binding/tape.h"
#include "core/tensor/copy.h"

static bool is_freed(const Tensor *tensor) { return !tensor->storage || tensor->storage->freed; }

static __attribute__((noinline)) _Noreturn void raise_freed(lua_State *L, int index,
                                                            const Tensor *tensor) {
  session_of(L); // which has its own error for a state that is closing
  raise_error(L, "the memory of this %s %s has been freed", tensor_text(tensor).text,
              type_noun(L, index));
}

static inline Tensor *check_usable(lua_State *L, int index, Tensor *tensor) {
  if (is_freed(tensor) || !tensor_place(tensor)->session) raise_freed(L, index, tensor);
  if (autograd_of(tensor)->recording) check_differentiable(L, tensor);
  return tensor;
}

Tensor *check_alive(lua_State *L, int index, Type type) {
  return check_usable(L, index, check_object(L, index, type));
}

// For calls that take `count` arguments, of which the first is a tensor.
static Tensor *check_first_of(lua_State *L, int count) {
  Tensor *tensor = check_tensor(L, 1);
  check_no_more(L, count);
  return tensor;
}

Tensor *test_tensor(lua_State *L, int index) {
  TensorObject *object = test_tensor_object(L, index);
  return object ? check_usable(L, index, &object->tensor) : NULL;
}

Tensor *check_tensor(lua_State *L, int index) {
  TensorObject *object = test_tensor_object(L, index);
  return object ? check_usable(L, index, &object->tensor) : check_alive(L, index, TYPE_TENSOR);
}

void recheck_arguments(lua_State *L, uint64_t before) {
  for (int index = lua_gettop(L); index > 0; index--) {
    Tensor *tensor = test_object(L, index, TYPE_TENSOR);
    if (!tensor) tensor = test_object(L, index, TYPE_BUFFER);
    if (!tensor || !tensor->storage) continue;
    check_usable(L, index, tensor);
    if (tensor->rearranged_at > before)
      raise_error(L, "a finaliser has set or resized one of the tensors during the call");
  }
}

static Tensor *push_new(lua_State *L) {
  Module *module = module_of(L);
  const Session *session = &module->session;
  uint64_t before = session->changes;
  if (session->collection_due || CHARGES_EACH_OBJECT) collect_if_due(L);
  Tensor *tensor = &push_tensor_object(L, module)->tensor;
  if (session->changes != before) recheck_arguments(L, before);
  if (session->autograd.holds_new) tape_hold_new(L, tensor);
  return tensor;
}

Tensor *push_result(lua_State *L, int index) {
  if (index == 0) return push_new(L);
  Tensor *tensor = check_tensor(L, index);
  lua_pushvalue(L, index);
  return tensor;
}

int push_view(lua_State *L, int index, const Tensor *view) {
  Tensor *tensor = push_result(L, index);
  if (index > 0) check_status(L, check_same_kind(tensor, view));
  bool torch7_rules = (index > 0 ? tensor : view)->torch7_rules;
  tensor_assign(tensor, view);
  tensor->is_view = true;
  tensor->torch7_rules = torch7_rules;
  if (index > 0) tensor_note_rearranged(tensor);
  return 1;
}

Tensor *convert_argument(lua_State *L, int index, Dtype dtype) {
  Tensor *tensor = check_tensor(L, index);
  if (tensor->dtype == dtype) return tensor;
  lua_pushvalue(L, index);
  lua_pushstring(L, dtype_name(dtype));
  call_method(L, "to", 2);
  lua_replace(L, index);
  return check_tensor(L, index);
}

int check_dimension(lua_State *L, int index, int rank) {
  int64_t dimension = check_integer(L, index, "the dimension");
  if (dimension == 0 || dimension > rank || dimension < -rank)
    raise_error(L, "dimension %s is out of range: there %s %d, numbered from 1",
                value_text(L, index).text, rank == 1 ? "is" : "are", rank);
  return (int)(dimension > 0 ? dimension - 1 : dimension + rank);
}

static Shape shape_of_rank(lua_State *L, int64_t rank) {
  if (rank > MAX_RANK)
    raise_error(L, "a tensor has at most %d dimensions, not %s", MAX_RANK,
                number_text((double)rank).text);
  return (Shape){(int)rank};
}

Shape check_size_array(lua_State *L, int index, const char *noun) {
  Shape shape = shape_of_rank(L, check_array(L, index, "the list of sizes or strides"));
  for (int d = 0; d < shape.rank; d++) {
    lua_rawgeti(L, index, d + 1);
    shape.size[d] = check_integer(L, -1, noun);
    lua_pop(L, 1);
  }
  return shape;
}

Shape check_integers(lua_State *L, int first, const char *noun) {
  if (lua_istable(L, first)) {
    check_no_more(L, first);
    return check_size_array(L, first, noun);
  }
  Shape shape = shape_of_rank(L, lua_gettop(L) - first + 1);
  for (int d = 0; d < shape.rank; d++) shape.size[d] = check_integer(L, first + d, noun);
  return shape;
}

int free_memory_object(lua_State *L) {
  Tensor *tensor = check_object(L, 1, call_variant(L));
  if (!tensor->storage) return 0;
  const Session *session = tensor_place(tensor)->session;
  if (session && session->autograd.recording)
    RUN(L, tape_move_saved(session->autograd.recording, tensor->storage));
  storage_free(tensor->storage);
  return 0;
}

int push_is_freed(lua_State *L) {
  Tensor *tensor = check_object(L, 1, call_variant(L));
  check_no_more(L, 1);
  lua_pushboolean(L, is_freed(tensor));
  return 1;
}

int push_pointer(lua_State *L) {
  Tensor *tensor = check_alive(L, 1, call_variant(L));
  check_no_more(L, 1);
  RUN(L, storage_expose(tensor->storage));
  lua_pushlightuserdata(L, tensor_data(tensor));
  return 1;
}

int push_owning_device(lua_State *L) {
  Tensor *tensor = check_alive(L, 1, call_variant(L));
  check_no_more(L, 1);
  push_device(L, tensor_place(tensor)->device);
  return 1;
}

int push_is_pinned(lua_State *L) {
  Tensor *tensor = check_alive(L, 1, call_variant(L));
  check_no_more(L, 1);
  lua_pushboolean(L, tensor->storage->pinned_by != NULL);
  return 1;
}

void *push_packed(lua_State *L, const Tensor *tensor) {
  uint64_t before = session_of(L)->changes;
  void *packed = lua_newuserdata(L, tensor_bytes(tensor));
  recheck_arguments(L, before);
  RUN(L, tensor_read(tensor, packed));
  return packed;
}

int push_bytes(lua_State *L, const Tensor *tensor) {
  const size_t longest = 0x7fff0000; // LuaJIT's strings end just below 2 GiB
  size_t bytes = tensor_bytes(tensor);
  if (bytes > longest)
    raise_error(L, "%s is too much for one string. Read parts below 2 GiB", bytes_text(bytes).text);
  char nearby[16 << 10]; // spares the collector a userdata as large as the string
  if (bytes <= sizeof nearby) RUN(L, tensor_read(tensor, nearby));
  lua_pushlstring(L, bytes <= sizeof nearby ? nearby : push_packed(L, tensor), bytes);
  return 1;
}

static int bytes(lua_State *L) { return push_bytes(L, check_first_of(L, 1)); }

static int is_tensor(lua_State *L) {
  lua_pushboolean(L, test_object(L, 1, TYPE_TENSOR) != NULL);
  return 1;
}

static int dtype(lua_State *L) {
  lua_pushstring(L, dtype_name(check_first_of(L, 1)->dtype));
  return 1;
}

enum { RANK, COUNT, ELEMENT_SIZE, STORAGE_OFFSET, STORAGE_ID };

static int integer_property(lua_State *L) {
  Tensor *tensor = check_first_of(L, 1);
  const int64_t properties[] = {tensor->shape.rank, tensor_count(tensor),
                                (int64_t)dtype_size(tensor->dtype), tensor->offset + 1,
                                (int64_t)tensor->storage->id};
  push_integer(L, properties[call_variant(L)]);
  return 1;
}

// In the registry: a weak set of the arrays that `size` has given.
static const char size_arrays[] = "gpu.sizeArrays";

bool is_size_array(lua_State *L, int index) {
  lua_getfield(L, LUA_REGISTRYINDEX, size_arrays);
  lua_pushvalue(L, index);
  lua_rawget(L, -2);
  bool found = lua_toboolean(L, -1);
  lua_pop(L, 2);
  return found;
}

static void note_size_array(lua_State *L) {
  lua_getfield(L, LUA_REGISTRYINDEX, size_arrays);
  lua_pushvalue(L, -2);
  lua_pushboolean(L, true);
  lua_rawset(L, -3);
  lua_pop(L, 1);
}

enum { SIZES, STRIDES, ALL_SIZES };

static int sizes_or_strides(lua_State *L) {
  Tensor *tensor = check_first_of(L, 2);
  const int64_t *values = call_variant(L) == STRIDES ? tensor->stride : tensor->shape.size;
  if (call_variant(L) != ALL_SIZES && !lua_isnoneornil(L, 2)) {
    push_integer(L, values[check_dimension(L, 2, tensor->shape.rank)]);
    return 1;
  }
  lua_createtable(L, tensor->shape.rank, 0);
  for (int d = 0; d < tensor->shape.rank; d++) {
    push_integer(L, values[d]);
    lua_rawseti(L, -2, d + 1);
  }
  if (call_variant(L) != STRIDES) note_size_array(L);
  return 1;
}

static int is_contiguous(lua_State *L) {
  lua_pushboolean(L, tensor_is_contiguous(check_first_of(L, 1)));
  return 1;
}

static int is_same_size_as(lua_State *L) {
  lua_pushboolean(L, shape_equal(&check_first_of(L, 2)->shape, &check_tensor(L, 2)->shape));
  return 1;
}

static int is_size(lua_State *L) {
  Tensor *tensor = check_tensor(L, 1);
  Shape shape = check_sizes(L, 2);
  lua_pushboolean(L, shape_equal(&tensor->shape, &shape));
  return 1;
}

static int is_set_to(lua_State *L) {
  lua_pushboolean(L, tensors_coincide(check_first_of(L, 2), check_tensor(L, 2)));
  return 1;
}

static int item(lua_State *L) { return push_element(L, check_first_of(L, 1)); }

static int copy(lua_State *L) {
  Tensor *to = check_first_of(L, 2), *from = check_tensor(L, 2);
  int entry = TAPE_BEFORE(L, to, "copy", 1, {2});
  RUN(L, tensor_copy(to, from));
  if (entry) tape_after(L, entry, 1, 0);
  lua_settop(L, 1);
  return 1;
}

// Of the first argument; or that itself, if it `stays`.
static int push_copy(lua_State *L, const Tensor *tensor, bool stays, Place *place, Dtype to_dtype) {
  int entry = stays ? 0 : TAPE_BEFORE(L, tensor, "copy", 0, {1});
  Tensor *result = push_result(L, stays ? 1 : 0);
  if (!stays) RUN(L, tensor_convert(result, tensor, place, to_dtype));
  if (entry) tape_after(L, entry, -1, 0);
  return 1;
}

enum { ALWAYS, IF_STRIDED };

static int clone(lua_State *L) {
  Tensor *tensor = check_first_of(L, 1);
  bool stays = call_variant(L) == IF_STRIDED && tensor_is_contiguous(tensor);
  return push_copy(L, tensor, stays, tensor_place(tensor), tensor->dtype);
}

// As in Torch7, a tensor that is already as asked is returned itself.
static int push_converted(lua_State *L, Device *device, Dtype to_dtype) {
  Tensor *tensor = check_tensor(L, 1);
  Place *place = device ? place_on(L, device) : tensor_place(tensor);
  bool stays = place == tensor_place(tensor) && to_dtype == tensor->dtype;
  return push_copy(L, tensor, stays, place, to_dtype);
}

// So that a misspelt dtype is not reported as an unknown device.
static bool resembles_dtype(lua_State *L, int index) {
  static const char *const stems[] = {"float", "int",  "double", "half",
                                      "long",  "byte", "fp",     "bool"};
  for (size_t i = 0; i < sizeof stems / sizeof *stems && lua_type(L, index) == LUA_TSTRING; i++)
    if (strcasestr(lua_tostring(L, index), stems[i])) return true;
  return false;
}

static int to(lua_State *L) {
  Dtype to_dtype = check_first_of(L, 3)->dtype;
  Device *device = NULL;
  if (lua_isnoneornil(L, 2)) raise_expected(L, 2, "the target", "a dtype or a device");
  if (!lua_isnoneornil(L, 3) && resembles_dtype(L, 2) == resembles_dtype(L, 3))
    raise_error(L, "takes one dtype and one device, not %s and %s", value_text(L, 2).text,
                value_text(L, 3).text);
  for (int index = 2; index <= 3 && !lua_isnoneornil(L, index); index++) {
    if (resembles_dtype(L, index))
      to_dtype = check_dtype(L, index, "the dtype");
    else
      device = check_device(L, index);
  }
  return push_converted(L, device, to_dtype);
}

static int to_variant_dtype(lua_State *L) {
  check_first_of(L, 1);
  return push_converted(L, NULL, call_variant(L));
}

static int to_cpu(lua_State *L) {
  return push_converted(L, device_cpu(), check_first_of(L, 1)->dtype);
}

static int to_cuda(lua_State *L) {
  Dtype same = check_first_of(L, 2)->dtype;
  return push_converted(L, device_or_selected(L, 2), same);
}

static int type_as(lua_State *L) {
  check_first_of(L, 2);
  Tensor *model = check_tensor(L, 2);
  return push_converted(L, tensor_place(model)->device, model->dtype);
}

void open_tensor(lua_State *L) {
  static const Function methods[] = {{"__gc", collect_tensor_object},
                                     {"__close", free_memory_object, TYPE_TENSOR},
                                     {"free", free_memory_object, TYPE_TENSOR},
                                     {"isFreed", push_is_freed, TYPE_TENSOR},
                                     {"pointer", push_pointer, TYPE_TENSOR},
                                     {"device", push_owning_device, TYPE_TENSOR},
                                     {"isPinned", push_is_pinned, TYPE_TENSOR},
                                     {"dtype", dtype},
                                     {"dim", integer_property, RANK},
                                     {"nDimension", integer_property, RANK},
                                     {"nElement", integer_property, COUNT},
                                     {"numel", integer_property, COUNT},
                                     {"elementSize", integer_property, ELEMENT_SIZE},
                                     {"storageOffset", integer_property, STORAGE_OFFSET},
                                     {"storageId", integer_property, STORAGE_ID},
                                     {"size", sizes_or_strides, SIZES},
                                     {"stride", sizes_or_strides, STRIDES},
                                     {"__len", sizes_or_strides, ALL_SIZES},
                                     {"isContiguous", is_contiguous},
                                     {"isSameSizeAs", is_same_size_as},
                                     {"isSize", is_size},
                                     {"isSetTo", is_set_to},
                                     {"item", item},
                                     {"bytes", bytes},
                                     {"copy", copy},
                                     {"clone", clone, ALWAYS},
                                     {"contiguous", clone, IF_STRIDED},
                                     {"to", to},
                                     {"cpu", to_cpu},
                                     {"cuda", to_cuda},
                                     {"typeAs", type_as},
                                     {"float", to_variant_dtype, DTYPE_FLOAT32},
                                     {"double", to_variant_dtype, DTYPE_FLOAT64},
                                     {"half", to_variant_dtype, DTYPE_FLOAT16},
                                     {"long", to_variant_dtype, DTYPE_INT64},
                                     {"int", to_variant_dtype, DTYPE_INT32},
                                     {"byte", to_variant_dtype, DTYPE_UINT8},
                                     {NULL}};
  lua_newtable(L);
  lua_newtable(L);
  lua_pushliteral(L, "k");
  lua_setfield(L, -2, "__mode");
  lua_setmetatable(L, -2);
  lua_setfield(L, LUA_REGISTRYINDEX, size_arrays);
  define_methods(L, TYPE_TENSOR, methods);
  define_functions(
      L, (const Function[]){{"isTensor", is_tensor}, {"numel", integer_property, COUNT}, {NULL}});
}
