// The passes of convolution and pooling, which gpu.nn makes into differentiable functions.
#include "binding/arguments.h"
#include "binding/module.h"
#include "binding/tensor.h"
#include "core/ops/convolution.h"
#include "core/ops/pooling.h"

static Shape check_settings(lua_State *L, int index, int count) {
  Shape settings = check_size_array(L, index, "a setting");
  if (settings.rank != count) raise_error(L, "needs %d settings, not %d", count, settings.rank);
  for (int i = 0; i < count; i++)
    if (settings.size[i] < 0 || settings.size[i] > LARGEST_SIDE)
      raise_error(L, "setting %d must be from 0 to 2^29", i + 1);
  return settings;
}

// (first, second, sizes, window [, bias [, composed [, result]]]). The operands are two of x, w and
// y, in that order. The window is the pairs stride, padding and dilation, and then the groups.
static int convolve(lua_State *L) {
  Convolution call = {call_variant(L), check_size_array(L, 3, "a size")};
  int index = 1;
  for (ConvolutionTensor t = 0; t < CONVOLUTION_TENSORS; t++)
    if (t != call.written) call.tensor[t] = check_tensor(L, index++);
  Shape window = check_settings(L, 4, 7);
  const int64_t *n = window.size;
  call.window = (ConvolutionWindow){{n[0], n[1]}, {n[2], n[3]}, {n[4], n[5]}, n[6]};
  call.bias = lua_isnoneornil(L, 5) ? NULL : check_tensor(L, 5);
  call.composed = lua_toboolean(L, 6);
  Tensor *result = push_result(L, lua_isnoneornil(L, 7) ? 0 : 7);
  RUN(L, tensor_convolve(result, &call));
  return 1;
}

// {input, output}, and then for pooling {size, stride, padding, dilation, counts_padding}, or for
// upsampling {numerator, denominator, aligns_corners}. The flags are 0 or 1.
static PoolingAxis check_axis(lua_State *L, int index, PoolingKind kind) {
  bool pools = kind == POOL_MAX || kind == POOL_AVERAGE;
  Shape settings = check_settings(L, index, is_adaptive(kind) ? 2 : pools ? 7 : 5);
  int n[MAX_RANK] = {0};
  for (int i = 0; i < settings.rank; i++) n[i] = (int)settings.size[i];
  if (pools) return (PoolingAxis){n[0], n[1], n[2], n[3], n[4], kind == POOL_MAX ? n[5] : 1, n[6]};
  return (PoolingAxis){n[0], n[1], .dilation = 1, .numerator = n[2], n[3], n[4]};
}

// (source, rows, columns [, backward [, winners]]) returns the result. Given a dtype for `winners`,
// the forward pass returns them too.
static int pool(lua_State *L) {
  PoolingKind kind = call_variant(L);
  Pooling call = {kind,
                  lua_toboolean(L, 4),
                  {check_axis(L, 2, kind), check_axis(L, 3, kind)},
                  check_tensor(L, 1)};
  bool has_winners = takes_maximum(kind) && lua_toboolean(L, 5),
       finds = has_winners && !call.backward;
  if (finds) call.winner_dtype = check_dtype(L, 5, "the indices' dtype");
  Tensor *winners = has_winners && call.backward ? check_tensor(L, 5) : NULL;
  Tensor *result = push_result(L, 0);
  if (finds) winners = push_result(L, 0);
  RUN(L, tensor_pool(result, winners, &call));
  return 1 + finds;
}

void open_images(lua_State *L) {
  static const Function internals[] = {{"convolution", convolve, CONVOLUTION_Y},
                                       {"convolutionInputGradient", convolve, CONVOLUTION_X},
                                       {"convolutionWeightGradient", convolve, CONVOLUTION_W},
                                       {"maxPool", pool, POOL_MAX},
                                       {"averagePool", pool, POOL_AVERAGE},
                                       {"adaptiveMaxPool", pool, ADAPTIVE_MAX},
                                       {"adaptiveAveragePool", pool, ADAPTIVE_AVERAGE},
                                       {"upsampleNearest", pool, UPSAMPLE_NEAREST},
                                       {"upsampleBilinear", pool, UPSAMPLE_BILINEAR},
                                       {NULL}};
  define_internals(L, internals);
}
