// What the Torch7 bridge needs of C: its handles, and sharing tensors between threads.
#include "binding/arguments.h"
#include "binding/module.h"
#include "binding/tensor.h"
#include "core/tensor/sharing.h"

static const char share_type[] = "gpu.Share";

static int follow_torch7(lua_State *L) {
  ((Tensor *)check_object(L, 1, TYPE_TENSOR))->torch7_rules = true;
  return 0;
}

// Torch7's userdata holds one pointer. Ours are odd, and differ from all others in the process.
// The arguments are a tensor, the box that holds it, and the classes by the names of their dtypes.
static int new_handle(lua_State *L) {
  static atomic_uintptr_t handles;
  Tensor *tensor = check_tensor(L, 1);
  tensor->torch7_rules = true;
  *(uintptr_t *)lua_newuserdata(L, sizeof(uintptr_t)) = 4 * ++handles + 1;
  lua_getfield(L, 3, dtype_name(tensor->dtype));
  if (lua_isnil(L, -1)) return 1;
  lua_setmetatable(L, -2);
  lua_pushvalue(L, 2);
  lua_setuservalue(L, -2);
  return 1;
}

// Work on CUDA's default stream keeps in order with that of every other state.
static int use_default_stream(lua_State *L) {
  session_of(L)->on_default_stream = true;
  return 0;
}

static int open_share(lua_State *L) {
  uint64_t key = (uint64_t)check_integer(L, 1, "the pointer");
  Share *share = lua_newuserdata(L, sizeof *share);
  *share = (Share){0};
  luaL_getmetatable(L, share_type);
  lua_setmetatable(L, -2);
  check_status(L, share_open(share, key));
  return 1;
}

static int close_share(lua_State *L) {
  share_close(lua_touserdata(L, 1));
  return 0;
}

enum { EXCHANGE, KEEP, DROP };

// These run inside the threads package, where an error would end the process, and as a state
// closes.
static int use_share(lua_State *L) {
  Share *share = luaL_checkudata(L, 1, share_type);
  if (!share->shared) return 0;
  if (call_variant(L) == KEEP) share_keep(share);
  if (call_variant(L) == DROP) share_drop(share);
  Tensor *replica = test_object(L, 2, TYPE_TENSOR);
  Session *session = replica && replica->storage ? tensor_place(replica)->session : NULL;
  if (session && !session->recording) share_exchange(share, session, replica);
  return 0;
}

// The replica of a tensor that this state does not hold yet.
static int push_replica(lua_State *L) {
  Share *share = luaL_checkudata(L, 1, share_type);
  share_exchange(share, session_of(L), push_result(L, 0));
  return 1;
}

void open_torch7(lua_State *L) {
  luaL_newmetatable(L, share_type);
  lua_pushcfunction(L, close_share);
  lua_setfield(L, -2, "__gc");
  lua_pop(L, 1);
  define_internals(L, (const Function[]){{"followTorch7", follow_torch7},
                                         {"newHandle", new_handle},
                                         {"useDefaultStream", use_default_stream},
                                         {"openShare", open_share},
                                         {"exchangeShare", use_share, EXCHANGE},
                                         {"keepShare", use_share, KEEP},
                                         {"dropShare", use_share, DROP},
                                         {"replicaOfShare", push_replica},
                                         {NULL}});
}
