// The fused operations behind gpu.nn and gpu.optim, which check what users pass.
#include <string.h>

#include "binding/arguments.h"
#include "binding/module.h"
#include "binding/tensor.h"
#include "core/ops/cross_entropy.h"
#include "core/ops/likelihood.h"
#include "core/ops/norm.h"
#include "core/ops/optimizer.h"

static const Tensor *optional(lua_State *L, int index, const char *what) {
  const Tensor *tensor = test_tensor(L, index);
  if (!tensor && !lua_isnoneornil(L, index)) raise_expected(L, index, what, "a tensor or nil");
  return tensor;
}

enum { FORWARD, BACKWARD };

// Forward the arguments start (input, weight, bias, epsilon), and backward (input, weight, bias,
// gradient, statistics). `own` receives the place of the next.
static NormCall read_norm(lua_State *L, int *own) {
  NormCall call = {check_tensor(L, 1), optional(L, 2, "the weight"), optional(L, 3, "the bias")};
  *own = call_variant(L) == FORWARD ? 5 : 6;
  if (call_variant(L) == FORWARD) {
    call.epsilon = check_number(L, 4, "epsilon");
  } else {
    call.gradient = check_tensor(L, 4);
    call.statistics = check_tensor(L, 5);
  }
  return call;
}

// Returns the output and the statistics, or the gradients of the input, the weight and the bias.
static int run_norm(lua_State *L, Status (*norm)(const NormResults *, const NormCall *),
                    const NormCall *call, bool has_parameter_gradients) {
  int top = lua_gettop(L);
  NormResults results = {push_result(L, 0)};
  if (!call->gradient) {
    results.statistics = push_result(L, 0);
  } else if (has_parameter_gradients) {
    results.weight_gradient = push_result(L, 0);
    results.bias_gradient = push_result(L, 0);
  }
  RUN(L, norm(&results, call));
  return lua_gettop(L) - top;
}

// (..., centered)
static int row_norm(lua_State *L) {
  int own;
  NormCall call = read_norm(L, &own);
  call.centered = lua_toboolean(L, own);
  return run_norm(L, tensor_row_norm, &call, call.weight || call.bias);
}

// (..., groups, usesRunning [, mean, variance, momentum [, batches [, into]]])
static int channel_norm(lua_State *L) {
  int own;
  NormCall call = read_norm(L, &own);
  call.groups = check_count(L, own, "the number of groups");
  call.uses_running = lua_toboolean(L, own + 1);
  call.running_mean = optional(L, own + 2, "the running mean");
  call.running_variance = optional(L, own + 3, "the running variance");
  if (call.running_mean) call.momentum = check_number(L, own + 4, "the momentum");
  call.batches = optional(L, own + 5, "the count of batches");
  call.into = lua_isnoneornil(L, own + 6) ? NULL : check_tensor(L, own + 6);
  return run_norm(L, tensor_channel_norm, &call, true);
}

// (logits, targets, weight, smoothing, ignored) returns the loss and the statistics. With the
// loss's gradient, those statistics and whether it may overwrite the logits, it returns their
// gradient.
static int cross_entropy(lua_State *L) {
  CrossEntropyCall call = {check_tensor(L, 1), check_tensor(L, 2),
                           optional(L, 3, "option 'weight'"),
                           check_number(L, 4, "option 'smoothing'"), !lua_isnoneornil(L, 5)};
  if (call.ignores) call.ignored = check_integer(L, 5, "option 'ignore'");
  if (call_variant(L) == FORWARD) {
    Tensor *loss = push_result(L, 0), *statistics = push_result(L, 0);
    RUN(L, tensor_cross_entropy(loss, statistics, &call));
    return 2;
  }
  const Tensor *gradient = check_tensor(L, 6), *statistics = check_tensor(L, 7);
  call.overwrites = lua_toboolean(L, 8);
  Tensor *result = push_result(L, 0);
  RUN(L, tensor_cross_entropy_backward(result, gradient, statistics, &call));
  return 1;
}

// (logits, targets) returns the loss of each.
static int binary_entropy(lua_State *L) {
  const Tensor *logits = check_tensor(L, 1), *targets = check_tensor(L, 2);
  Tensor *losses = push_result(L, 0);
  RUN(L, tensor_binary_entropy(losses, logits, targets));
  return 1;
}

// (scores, targets, weight, averages, ignored) returns the loss and the sum of the weights, as one
// tensor. Backward, zeros stand for the scores, and become their gradient.
static int likelihood(lua_State *L) {
  LikelihoodCall call = {check_tensor(L, 1), check_tensor(L, 2), optional(L, 3, "the weights"),
                         lua_toboolean(L, 4), check_integer(L, 5, "the ignored class")};
  if (call_variant(L) == BACKWARD) {
    RUN(L, tensor_likelihood_backward(&call));
    return 0;
  }
  Tensor *sums = push_result(L, 0);
  RUN(L, tensor_likelihood(sums, &call));
  return 1;
}

static Rule check_rule(lua_State *L, int index) {
  static const char *const names[] = {
      [RULE_SGD] = "sgd",   [RULE_MOMENTUM] = "momentum", [RULE_NESTEROV] = "nesterov",
      [RULE_ADAM] = "adam", [RULE_ADAMW] = "adamw",       [RULE_SQUARES] = "squares",
      [RULE_CLIP] = "clip"};
  const char *name = check_string(L, index, "the rule");
  for (size_t i = 0; i < sizeof names / sizeof *names; i++)
    if (strcmp(name, names[i]) == 0) return (Rule)i;
  raise_expected(L, index, "the rule", "an optimizer's");
}

static double setting(lua_State *L, int index, const char *name) {
  if (!push_option(L, index, name)) return 0;
  double value = check_number(L, -1, name);
  lua_pop(L, 1);
  return value;
}

// It stays on the stack, where no finaliser can take it away unnoticed.
static const Tensor *push_listed(lua_State *L, int list, int position) {
  lua_rawgeti(L, list, position);
  return check_tensor(L, lua_gettop(L));
}

// (rule, settings, scalar, values [, gradients, states])
static int optimize(lua_State *L) {
  enum { RULE = 1, SETTINGS, SCALAR, VALUES, GRADIENTS, STATES };
  lua_settop(L, STATES);
  luaL_checktype(L, SETTINGS, LUA_TTABLE);
  OptimizerSettings settings = {check_rule(L, RULE),
                                setting(L, SETTINGS, "beta1"),
                                setting(L, SETTINGS, "beta2"),
                                setting(L, SETTINGS, "epsilon"),
                                setting(L, SETTINGS, "weightDecay"),
                                setting(L, SETTINGS, "limit")};
  const Tensor *scalar = check_tensor(L, SCALAR);
  int64_t count = check_array(L, VALUES, "the tensors");
  bool updates = is_update(settings.rule);
  for (int list = GRADIENTS; updates && list <= STATES; list++) luaL_checktype(L, list, LUA_TTABLE);
  luaL_checkstack(L, 3 * MOST_TENSORS + LUA_MINSTACK, NULL);
  for (int position = 1; position <= count; lua_settop(L, STATES)) {
    Optimized list[MOST_TENSORS] = {0};
    int taken = 0;
    for (; taken < MOST_TENSORS && position <= count; taken++, position++) {
      list[taken].values = push_listed(L, VALUES, position);
      if (!updates) continue;
      list[taken].gradient = push_listed(L, GRADIENTS, position);
      list[taken].state = push_listed(L, STATES, position);
    }
    RUN(L, tensor_optimize(&settings, scalar, list, taken));
  }
  return 0;
}

// (count, moments) returns how much of a parameter's state comes before the next moment.
static int state_length(lua_State *L) {
  push_integer(
      L, moment_offset(check_count(L, 1, "the count"), (int)check_count(L, 2, "the moments")));
  return 1;
}

void open_nn(lua_State *L) {
  static const Function internals[] = {{"rowNorm", row_norm, FORWARD},
                                       {"rowNormBackward", row_norm, BACKWARD},
                                       {"channelNorm", channel_norm, FORWARD},
                                       {"channelNormBackward", channel_norm, BACKWARD},
                                       {"crossEntropy", cross_entropy, FORWARD},
                                       {"crossEntropyBackward", cross_entropy, BACKWARD},
                                       {"binaryEntropy", binary_entropy},
                                       {"likelihood", likelihood, FORWARD},
                                       {"likelihoodBackward", likelihood, BACKWARD},
                                       {"optimize", optimize},
                                       {"stateLength", state_length},
                                       {NULL}};
  define_internals(L, internals);
}
