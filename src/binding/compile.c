// What lua/gpu/compile/ needs to know of tensors and graphs.
#include "binding/arguments.h"
#include "binding/module.h"
#include "binding/tensor.h"
#include "core/graph/graph.h"

// The finaliser of SplitMix64.
static uint64_t mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) + 0x9e3779b97f4a7c15;
  hash = (hash ^ hash >> 30) * 0xbf58476d1ce4e5b9;
  hash = (hash ^ hash >> 27) * 0x94d049bb133111eb;
  return hash ^ hash >> 31;
}

static void push_hash(lua_State *L, uint64_t hash) { lua_pushnumber(L, (double)(hash >> 11)); }

static size_t span_bytes(const Tensor *tensor) {
  return tensor_extent(tensor) * dtype_size(tensor->dtype);
}

// (tensor) returns nothing if it is freed. Else: a hash of its device, dtype, sizes and strides; a
// hash that also covers its memory; its storage's id; and the bytes of that from and to which it
// reaches. If another storage may have the same bytes, its address follows.
static int layout(lua_State *L) {
  const Tensor *tensor = check_object(L, 1, TYPE_TENSOR);
  if (!tensor->storage || tensor->storage->freed) return 0;
  uint64_t hash = mix(mix(0, (uintptr_t)tensor_place(tensor)),
                      tensor->dtype << 2 | tensor->detached << 1 | tensor->torch7_rules);
  for (int d = 0; d < tensor->shape.rank; d++) {
    int64_t size = tensor->shape.size[d];
    hash = mix(mix(hash, size), size > 1 ? tensor->stride[d] : 0);
  }
  push_hash(L, hash);
  push_hash(L, mix(mix(hash, tensor->storage->id), (uintptr_t)tensor_data(tensor)));
  push_integer(L, (int64_t)tensor->storage->id);
  push_integer(L, (int64_t)tensor_byte_offset(tensor));
  push_integer(L, (int64_t)(tensor_byte_offset(tensor) + span_bytes(tensor)));
  const Memory *memory = tensor->storage->memory;
  if (!memory || !memory->address_is_known) return 5;
  push_integer(L, (int64_t)(uintptr_t)memory->data);
  return 6;
}

// (model, tensor, byte) returns a tensor like the model that starts there in the other's storage.
static int view_like(lua_State *L) {
  Tensor *result = push_result(L, 0);
  Tensor view = *check_tensor(L, 1);
  view.storage = check_tensor(L, 2)->storage;
  int64_t start = check_integer(L, 3, "the offset"), size = (int64_t)dtype_size(view.dtype);
  bool is_inside = start >= 0 && start + span_bytes(&view) <= storage_bytes(view.storage);
  if (start % size != 0 || (!is_inside && tensor_count(&view) > 0))
    raise_error(L, "a view reaches beyond the argument that it was made from");
  view.offset = start / size;
  tensor_assign(result, &view);
  return 1;
}

// (tensor) returns it, or if its elements share memory a vector of all that it reaches.
static int writable_view(lua_State *L) {
  Tensor view = *check_tensor(L, 1);
  if (!tensor_overlaps_itself(&view)) return 1;
  tensor_set_contiguous(&view, &(Shape){1, {tensor_extent(&view)}});
  return push_view(L, 0, &view);
}

// (a, b) makes each view what the other did.
static int swap_views(lua_State *L) {
  Tensor *a = check_object(L, 1, TYPE_TENSOR), *b = check_object(L, 2, TYPE_TENSOR), first = *a;
  *a = *b;
  *b = first;
  return 0;
}

// Counts the tensors that have been freed, set or resized.
static int changes(lua_State *L) {
  push_integer(L, (int64_t)session_of(L)->changes);
  return 1;
}

// (graph, tensor) returns nothing if no replay touches its memory; else whether one writes there.
static int writes(lua_State *L) {
  const Tensor *tensor = check_object(L, 2, TYPE_TENSOR);
  const Graph *graph = check_open(L, 1, TYPE_GRAPH);
  if (!tensor->storage || !tensor->storage->memory) return 0;
  Access access = graph_access(graph, tensor->storage->memory);
  if (access.memory) lua_pushboolean(L, access.writes);
  return access.memory != NULL;
}

static int is_stale(lua_State *L) {
  const Graph *const *graph = check_object(L, 1, TYPE_GRAPH);
  lua_pushboolean(L, !*graph || graph_is_stale(*graph));
  return 1;
}

// (graph, recorded [, actual]) returns whether a replay can use the second's memory for the
// first's. If so it also returns the bytes of the first's, all of which the second must have.
static int can_substitute(lua_State *L) {
  const Graph *graph = check_open(L, 1, TYPE_GRAPH);
  const Tensor *recorded = check_tensor(L, 2), *actual = test_tensor(L, 3);
  const Memory *memory = recorded->storage->memory,
               *other = actual ? actual->storage->memory : NULL;
  bool can = actual
                 ? other && !other->external.release && memory && other->place == memory->place &&
                       (tensor_byte_offset(actual) - tensor_byte_offset(recorded)) % 256 == 0
                 : memory && graph_can_substitute(graph, memory);
  lua_pushboolean(L, can);
  push_integer(L, (int64_t)storage_bytes(recorded->storage));
  return 2;
}

// (graph, recorded, actual, recorded, actual, ...)
static int replay_on(lua_State *L) {
  int count = lua_gettop(L) / 2;
  Substitute *substitutes = lua_newuserdata(L, count * sizeof *substitutes);
  for (int i = 0; i < count; i++) {
    const Tensor *recorded = check_tensor(L, 2 * i + 2), *actual = check_tensor(L, 2 * i + 3);
    substitutes[i] = (Substitute){recorded->storage->memory, actual->storage->memory,
                                  tensor_byte_offset(actual) - tensor_byte_offset(recorded)};
  }
  check_status(L, graph_replay_on(check_open(L, 1, TYPE_GRAPH), substitutes, count));
  return 0;
}

void open_compile(lua_State *L) {
  static const Function internals[] = {{"layout", layout},
                                       {"viewLike", view_like},
                                       {"writableView", writable_view},
                                       {"swapViews", swap_views},
                                       {"changes", changes},
                                       {"graphWrites", writes},
                                       {"canSubstitute", can_substitute},
                                       {"replayOn", replay_on},
                                       {"graphIsStale", is_stale},
                                       {NULL}};
  define_internals(L, internals);
}
