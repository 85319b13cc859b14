// Reductions, running totals and softmax, with Torch7's overloads.
#include "core/ops/reduce.h"

#include "binding/arguments.h"
#include "binding/module.h"
#include "binding/overloads.h"
#include "binding/second_result.h"
#include "binding/tensor.h"
#include "core/ops/scan.h"

static double number_or(lua_State *L, int index, double fallback) {
  return index ? lua_tonumber(L, index) : fallback;
}

static int push_whole(lua_State *L, const Reduction *reduction) {
  Scalar value;
  RUN(L, tensor_reduce(reduction, &value));
  if (reduction->op == REDUCE_ALL || reduction->op == REDUCE_ANY)
    lua_pushboolean(L, value.integer != 0);
  else
    push_scalar(L, reduction->input->dtype, value);
  return 1;
}

static int push_along(lua_State *L, int result_index, const Reduction *reduction,
                      int dimension_index) {
  int dimension = check_dimension(L, dimension_index, reduction->input->shape.rank);
  Tensor *result = push_result(L, result_index);
  RUN(L, tensor_reduce_along(result, NULL, reduction, dimension));
  return 1;
}

static int reduce(lua_State *L) {
  Match match;
  if (match_arguments(L, "T", &match))
    return push_whole(L, &(Reduction){call_variant(L), check_tensor(L, 1)});
  match = check_arguments(L, "tTN", "(tensor) or ([result,] tensor, dimension)");
  return push_along(L, match.at[0], &(Reduction){call_variant(L), check_tensor(L, match.at[1])},
                    match.at[2]);
}

static int extreme(lua_State *L) {
  enum { VALUES, INDICES, INPUT, DIMENSION };
  Match match;
  if (match_arguments(L, "T", &match))
    return push_whole(L, &(Reduction){call_variant(L), check_tensor(L, 1)});
  match = check_arguments(L, "ttTN", "(tensor) or ([values,] [indices,] tensor, dimension)");
  const Tensor *input = check_tensor(L, match.at[INPUT]);
  if (!match.at[VALUES] && match.at[INDICES]) { // a lone result is for the values
    match.at[VALUES] = 1;
    match.at[INDICES] = 0;
  }
  int dimension = check_dimension(L, match.at[DIMENSION], input->shape.rank);
  Tensor *values = push_result(L, match.at[VALUES]);
  Tensor *indices = push_result(L, match.at[INDICES]);
  RUN(L, tensor_reduce_along(values, indices, &(Reduction){call_variant(L), input}, dimension));
  return return_values_and_indices(L);
}

static int spread(lua_State *L) {
  enum { RESULT, INPUT, DIMENSION, BIASED };
  Match match;
  if (match_arguments(L, "Tb", &match))
    return push_whole(L, &(Reduction){call_variant(L), check_tensor(L, 1), lua_toboolean(L, 2)});
  match =
      check_arguments(L, "tTNb", "(tensor [, biased]) or ([result,] tensor, dimension [, biased])");
  Reduction reduction = {call_variant(L), check_tensor(L, match.at[INPUT]),
                         match.at[BIASED] && lua_toboolean(L, match.at[BIASED])};
  return push_along(L, match.at[RESULT], &reduction, match.at[DIMENSION]);
}

static int norm(lua_State *L) {
  enum { RESULT, INPUT, POWER, DIMENSION };
  Match match;
  if (match_arguments(L, "Tn", &match))
    return push_whole(
        L, &(Reduction){REDUCE_NORM, check_tensor(L, 1), .power = number_or(L, match.at[1], 2)});
  match = check_arguments(L, "tTNN", "(tensor [, power]) or ([result,] tensor, power, dimension)");
  Reduction reduction = {REDUCE_NORM, check_tensor(L, match.at[INPUT]),
                         .power = lua_tonumber(L, match.at[POWER])};
  return push_along(L, match.at[RESULT], &reduction, match.at[DIMENSION]);
}

static int dist(lua_State *L) {
  Match match = check_arguments(L, "TTn", "(tensor, tensor [, power])");
  const Tensor *a = check_tensor(L, 1), *b = check_tensor(L, 2);
  Scalar value;
  RUN(L, tensor_distance(a, b, number_or(L, match.at[2], 2), &value));
  push_scalar(L, a->dtype, value);
  return 1;
}

static int dot(lua_State *L) {
  check_arguments(L, "TT", "(tensor, tensor)");
  const Tensor *a = check_tensor(L, 1), *b = check_tensor(L, 2);
  Scalar value;
  RUN(L, tensor_dot(a, b, &value));
  push_scalar(L, a->dtype, value);
  return 1;
}

static int equal(lua_State *L) {
  check_arguments(L, "TT", "(tensor, tensor)");
  const Tensor *a = check_tensor(L, 1), *b = check_tensor(L, 2);
  bool same = false;
  RUN(L, tensor_equal(a, b, &same));
  lua_pushboolean(L, same);
  return 1;
}

static int trace(lua_State *L) {
  check_arguments(L, "T", "(matrix)");
  const Tensor *matrix = check_tensor(L, 1);
  Scalar value;
  RUN(L, tensor_trace(matrix, &value));
  push_scalar(L, matrix->dtype, value);
  return 1;
}

static int renorm(lua_State *L) {
  enum { RESULT, INPUT, POWER, DIMENSION, LIMIT };
  Match match = check_arguments(L, "tTNNN", "([result,] tensor, power, dimension, largest norm)");
  const Tensor *input = check_tensor(L, match.at[INPUT]);
  int dimension = check_dimension(L, match.at[DIMENSION], input->shape.rank);
  Tensor *result = push_result(L, called_as_method(L) ? 1 : match.at[RESULT]);
  RUN(L, tensor_renorm(result, input, lua_tonumber(L, match.at[POWER]), dimension,
                       lua_tonumber(L, match.at[LIMIT])));
  return 1;
}

typedef struct {
  int result_index;
  const Tensor *input;
  int dimension; // -1 if left out
} LineCall;

static LineCall check_line_call(lua_State *L) {
  Match match = check_arguments(L, "tTn", "([result,] tensor [, dimension])");
  const Tensor *input = check_tensor(L, match.at[1]);
  return (LineCall){match.at[0], input,
                    match.at[2] ? check_dimension(L, match.at[2], input->shape.rank) : -1};
}

// As in Torch7, even the method allocates.
static int scan(lua_State *L) {
  LineCall call = check_line_call(L);
  if (call.dimension < 0) call.dimension = 0;
  Tensor *result = push_result(L, call.result_index);
  RUN(L, tensor_scan(result, call.input, call.dimension, call_variant(L)));
  return 1;
}

enum { PLAIN, LOGARITHM };

static int softmax(lua_State *L) {
  LineCall call = check_line_call(L);
  if (call.dimension < 0) call.dimension = call.input->shape.rank - 1;
  Tensor *result = push_result(L, called_as_method(L) ? 1 : call.result_index);
  RUN(L, tensor_softmax(result, call.input, call.dimension, call_variant(L) == LOGARITHM));
  return 1;
}

void open_reduce(lua_State *L) {
  static const Function functions[] = {{"sum", reduce, REDUCE_SUM},
                                       {"prod", reduce, REDUCE_PRODUCT},
                                       {"mean", reduce, REDUCE_MEAN},
                                       {"all", reduce, REDUCE_ALL},
                                       {"any", reduce, REDUCE_ANY},
                                       {"min", extreme, REDUCE_MIN},
                                       {"max", extreme, REDUCE_MAX},
                                       {"var", spread, REDUCE_VARIANCE},
                                       {"std", spread, REDUCE_DEVIATION},
                                       {"norm", norm},
                                       {"dist", dist},
                                       {"dot", dot},
                                       {"equal", equal},
                                       {"trace", trace},
                                       {"renorm", renorm},
                                       {"cumsum", scan, FOLD_SUM},
                                       {"cumprod", scan, FOLD_PRODUCT},
                                       {"softmax", softmax, PLAIN},
                                       {"logSoftmax", softmax, LOGARITHM},
                                       {NULL}};
  define_both(L, functions);
}
