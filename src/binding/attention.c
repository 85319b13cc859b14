// Fused attention and rotary. lua/gpu/nn/attention/ checks the options and makes the results.
#include "core/ops/attention.h"

#include "binding/arguments.h"
#include "binding/module.h"
#include "binding/tensor.h"

static Status try_attention(const Attention *call, bool *fused) {
  Status status = tensor_attention(call);
  *fused = status == STATUS_OK;
  return status == STATUS_DECLINED ? STATUS_OK : status;
}

// (q, k, v, out, statistics, mask, causal, scale, length [, d_out, d_q, d_k, d_v]) returns whether
// the device had a kernel.
static int attention(lua_State *L) {
  lua_settop(L, 13);
  Attention call = {
      check_tensor(L, 1), check_tensor(L, 2), check_tensor(L, 3),  check_tensor(L, 4),
      check_tensor(L, 5), test_tensor(L, 6),  lua_toboolean(L, 7), check_number(L, 8, "the scale"),
      test_tensor(L, 9),  test_tensor(L, 10), test_tensor(L, 11),  test_tensor(L, 12),
      test_tensor(L, 13)};
  bool fused = false;
  RUN(L, try_attention(&call, &fused));
  lua_pushboolean(L, fused);
  return 1;
}

// (x, out, base, offset, interleaved, inverse)
static int rotary(lua_State *L) {
  Rotary call = {check_tensor(L, 1), check_tensor(L, 2), check_number(L, 3, "the base"),
                 lua_tonumber(L, 4), test_tensor(L, 4),  lua_toboolean(L, 5),
                 lua_toboolean(L, 6)};
  RUN(L, tensor_rotary(&call));
  return 0;
}

void open_attention(lua_State *L) {
  define_internals(L, (const Function[]){{"attention", attention}, {"rotary", rotary}, {NULL}});
}
