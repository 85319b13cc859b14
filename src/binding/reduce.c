// Reductions, running totals and softmax, with Torch7's overloads.
#include "core/ops/reduce.h"

#include "binding/arguments.h"
#include "binding/dimensions.h"
#include "binding/module.h"
#include "binding/overloads.h"
#include "binding/second_result.h"
#include "binding/subscript.h"
#include "binding/tape.h"
#include "binding/tensor.h"
#include "core/ops/reduce_over.h"
#include "core/ops/scan.h"
#include "core/tensor/copy.h"
#include "core/tensor/view.h"

static double number_or(lua_State *L, int index, double fallback) {
  return index ? lua_tonumber(L, index) : fallback;
}

static int record_reduction(lua_State *L, int result_index, int input_index,
                            const Reduction *reduction, Dimensions dimensions) {
  static const char *const rules[] = {
      [REDUCE_SUM] = "sum",       [REDUCE_PRODUCT] = "prod", [REDUCE_MIN] = "extreme",
      [REDUCE_MAX] = "extreme",   [REDUCE_MEAN] = "mean",    [REDUCE_VARIANCE] = "var",
      [REDUCE_DEVIATION] = "std", [REDUCE_NORM] = "norm",    [REDUCE_LOG_SUM_EXP] = "logSumExp"};
  const Shape *shape = &reduction->input->shape;
  double count = 1;
  for (int d = 0; d < shape->rank; d++)
    if (dimensions >> d & 1) count *= (double)shape->size[d];
  return tape_before(L, &(TapeCall){rules[reduction->op],
                                    result_index,
                                    {input_index},
                                    {count, reduction->biased, reduction->power}});
}

// Converts the argument, where it is on the stack, to a dtype that holds totals as a number would.
static const Tensor *widen(lua_State *L, int index) {
  Dtype dtype = check_tensor(L, index)->dtype;
  return convert_argument(L, index, dtype_is_float(dtype) ? compute_dtype(dtype) : DTYPE_INT64);
}

static int push_whole_as_tensor(lua_State *L, Reduction reduction) {
  if (dtype_size(reduction.input->dtype) == 2 && reduction.op != REDUCE_MIN &&
      reduction.op != REDUCE_MAX)
    reduction.input = widen(L, 1);
  int entry = autograd_of(reduction.input)->recording
                  ? record_reduction(L, 0, 1, &reduction, all_dimensions(reduction.input))
                  : 0;
  Tensor *result = push_result(L, 0);
  RUN(L, tensor_reduce_whole(result, &reduction));
  if (entry) tape_after(L, entry, -1, 0);
  return return_for_number(L);
}

// The mean of a mask is the share of it that is set.
static void average_mask(lua_State *L, int index, Reduction *reduction) {
  if (reduction->op == REDUCE_MEAN && reduction->input->dtype == DTYPE_UINT8)
    reduction->input = convert_argument(L, index, DTYPE_FLOAT32);
}

// Of the first argument.
static int push_whole(lua_State *L, Reduction reduction) {
  bool is_truth = reduction.op == REDUCE_ALL || reduction.op == REDUCE_ANY;
  average_mask(L, 1, &reduction);
  if (!is_truth && stays_on_device(reduction.input)) return push_whole_as_tensor(L, reduction);
  Scalar value;
  RUN(L, tensor_reduce(&reduction, &value));
  if (is_truth)
    lua_pushboolean(L, value.integer != 0);
  else
    push_scalar(L, reduction.input->dtype, value);
  return 1;
}

static int push_along(lua_State *L, int result_index, int input_index, Reduction reduction,
                      int dimension_index) {
  Dimensions dimensions = check_dimensions(L, dimension_index, reduction.input->shape.rank);
  average_mask(L, input_index, &reduction);
  int entry = autograd_of(reduction.input)->recording
                  ? record_reduction(L, result_index, input_index, &reduction, dimensions)
                  : 0;
  Tensor *result = push_result(L, result_index);
  RUN(L, tensor_reduce_over(result, &reduction, dimensions));
  if (entry) tape_after(L, entry, -1, 0);
  return 1;
}

static int reduce(lua_State *L) {
  Match match;
  if (match_arguments(L, "T", &match))
    return push_whole(L, (Reduction){call_variant(L), match.tensor[1]});
  match = check_arguments(L, "tTD", "(tensor) or ([result,] tensor, dimension)");
  return push_along(L, match.at[0], match.at[1],
                    (Reduction){call_variant(L), match.tensor[match.at[1]]}, match.at[2]);
}

static int extreme(lua_State *L) {
  enum { VALUES, INDICES, INPUT, DIMENSION };
  Match match;
  if (match_arguments(L, "T", &match))
    return push_whole(L, (Reduction){call_variant(L), match.tensor[1]});
  if (lua_istable(L, 2) || lua_istable(L, 3)) return reduce(L);
  match = check_arguments(L, "ttTN", "(tensor) or ([values,] [indices,] tensor, dimension)");
  const Tensor *input = check_tensor(L, match.at[INPUT]);
  if (!match.at[VALUES] && match.at[INDICES]) { // a lone result is for the values
    match.at[VALUES] = 1;
    match.at[INDICES] = 0;
  }
  int dimension = check_dimension(L, match.at[DIMENSION], input->shape.rank);
  int entry = TAPE_BEFORE(L, input, "sort", match.at[VALUES], {match.at[INPUT]}, {dimension + 1},
                          match.at[INDICES]);
  Tensor *values = push_result(L, match.at[VALUES]);
  Tensor *indices = push_result(L, match.at[INDICES]);
  RUN(L, tensor_reduce_along(values, indices, &(Reduction){call_variant(L), input}, dimension));
  if (entry) tape_after(L, entry, -2, -1);
  return return_values_and_indices(L);
}

static Status find_extreme(Tensor *indices, ReduceOp op, const Tensor *input, int dimension) {
  OWNED Tensor values = {0}, flat = {0};
  if (dimension >= 0)
    return tensor_reduce_along(&values, indices, &(Reduction){op, input}, dimension);
  TRY(tensor_conform(&flat, input, &(Shape){1, {tensor_count(input)}}));
  return tensor_reduce_along(&values, indices, &(Reduction){op, &flat}, 0);
}

static int position_of_extreme(lua_State *L) {
  Match match;
  bool whole = match_arguments(L, "T", &match);
  if (!whole) match = check_arguments(L, "tTN", "(tensor) or ([result,] tensor, dimension)");
  int given = whole ? 0 : match.at[0];
  const Tensor *input = match.tensor[whole ? 1 : match.at[1]];
  int dimension = whole ? -1 : check_dimension(L, match.at[2], input->shape.rank);
  TAPE_BEFORE(L, input, .indices = given);
  Tensor *indices = push_result(L, given);
  RUN(L, find_extreme(indices, call_variant(L), input, dimension));
  if (!whole) return 1;
  return stays_on_device(input) ? return_for_number(L) : push_element(L, indices);
}

static int spread(lua_State *L) {
  enum { RESULT, INPUT, DIMENSION, BIASED };
  Match match;
  if (match_arguments(L, "Tb", &match))
    return push_whole(L, (Reduction){call_variant(L), match.tensor[1], lua_toboolean(L, 2)});
  match =
      check_arguments(L, "tTDb", "(tensor [, biased]) or ([result,] tensor, dimension [, biased])");
  Reduction reduction = {call_variant(L), check_tensor(L, match.at[INPUT]),
                         match.at[BIASED] && lua_toboolean(L, match.at[BIASED])};
  return push_along(L, match.at[RESULT], match.at[INPUT], reduction, match.at[DIMENSION]);
}

static int norm(lua_State *L) {
  enum { RESULT, INPUT, POWER, DIMENSION };
  Match match;
  if (match_arguments(L, "Tn", &match))
    return push_whole(
        L, (Reduction){REDUCE_NORM, match.tensor[1], .power = number_or(L, match.at[1], 2)});
  match = check_arguments(L, "tTND", "(tensor [, power]) or ([result,] tensor, power, dimension)");
  Reduction reduction = {REDUCE_NORM, check_tensor(L, match.at[INPUT]),
                         .power = lua_tonumber(L, match.at[POWER])};
  return push_along(L, match.at[RESULT], match.at[INPUT], reduction, match.at[DIMENSION]);
}

// Whether a function of the first two arguments gives a tensor. If so they are ready to combine.
static bool pair_stays_on_device(lua_State *L, const Tensor *a, const Tensor *b) {
  if (!stays_on_device(a) && !stays_on_device(b)) return false;
  if (!autograd_of(a)->casts) check_status(L, check_same_kind(a, b));
  widen(L, 1);
  widen(L, 2);
  lua_pushvalue(L, 1);
  lua_pushvalue(L, 2);
  return true;
}

static int dist(lua_State *L) {
  Match match = check_arguments(L, "TTn", "(tensor, tensor [, power])");
  const Tensor *a = match.tensor[1], *b = match.tensor[2];
  double power = number_or(L, match.at[2], 2);
  if (pair_stays_on_device(L, a, b)) {
    call_function(L, "csub", 2);
    lua_pushnumber(L, power);
    call_function(L, "norm", 2);
    return 1;
  }
  Scalar value;
  RUN(L, tensor_distance(a, b, power, &value));
  push_scalar(L, a->dtype, value);
  return 1;
}

static int dot(lua_State *L) {
  Match match = check_arguments(L, "TT", "(tensor, tensor)");
  const Tensor *a = match.tensor[1], *b = match.tensor[2];
  if (tensor_count(a) == tensor_count(b) && pair_stays_on_device(L, a, b)) {
    call_method(L, "contiguous", 1);
    lua_pushvalue(L, 1);
    call_method(L, "viewAs", 2);
    call_function(L, "mul", 2);
    call_function(L, "sum", 1);
    return 1;
  }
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
  if (matrix->shape.rank == 2 && stays_on_device(matrix)) {
    Tensor diagonal = *matrix;
    view_diagonal(&diagonal);
    push_view(L, 0, &diagonal);
    call_function(L, "sum", 1);
    return 1;
  }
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
  double power = lua_tonumber(L, match.at[POWER]), limit = lua_tonumber(L, match.at[LIMIT]);
  int given = called_as_method(L) ? 1 : match.at[RESULT];
  int entry =
      TAPE_BEFORE(L, input, "renorm", given, {match.at[INPUT]}, {dimension + 1, power, limit},
                  .has_allocating_form = given == match.at[INPUT]);
  Tensor *result = push_result(L, given);
  RUN(L, tensor_renorm(result, input, power, dimension, limit));
  if (entry) tape_after(L, entry, -1, 0);
  return 1;
}

typedef struct {
  int result_index, input_index;
  const Tensor *input;
  int dimension; // -1 if left out
} LineCall;

static LineCall check_line_call(lua_State *L) {
  Match match = check_arguments(L, "tTn", "([result,] tensor [, dimension])");
  const Tensor *input = check_tensor(L, match.at[1]);
  return (LineCall){match.at[0], match.at[1], input,
                    match.at[2] ? check_dimension(L, match.at[2], input->shape.rank) : -1};
}

// As in Torch7, even the method allocates.
static int scan(lua_State *L) {
  LineCall call = check_line_call(L);
  if (call.dimension < 0) call.dimension = 0;
  int entry = TAPE_BEFORE(L, call.input, callee_of(L)->key, call.result_index, {call.input_index},
                          {call.dimension + 1});
  Tensor *result = push_result(L, call.result_index);
  RUN(L, tensor_scan(result, call.input, call.dimension, call_variant(L)));
  if (entry) tape_after(L, entry, -1, 0);
  return 1;
}

enum { PLAIN, LOGARITHM };

static int softmax(lua_State *L) {
  LineCall call = check_line_call(L);
  if (call.dimension < 0) call.dimension = call.input->shape.rank - 1;
  int given = called_as_method(L) ? 1 : call.result_index;
  int entry = TAPE_BEFORE(L, call.input, callee_of(L)->key, given, {call.input_index},
                          {call.dimension + 1}, .has_allocating_form = given == call.input_index);
  Tensor *result = push_result(L, given);
  RUN(L, tensor_softmax(result, call.input, call.dimension, call_variant(L) == LOGARITHM));
  if (entry) tape_after(L, entry, -1, 0);
  return 1;
}

void open_reduce(lua_State *L) {
  static const Function functions[] = {{"sum", reduce, REDUCE_SUM},
                                       {"prod", reduce, REDUCE_PRODUCT},
                                       {"mean", reduce, REDUCE_MEAN},
                                       {"logSumExp", reduce, REDUCE_LOG_SUM_EXP},
                                       {"all", reduce, REDUCE_ALL},
                                       {"any", reduce, REDUCE_ANY},
                                       {"min", extreme, REDUCE_MIN},
                                       {"max", extreme, REDUCE_MAX},
                                       {"argmin", position_of_extreme, REDUCE_MIN},
                                       {"argmax", position_of_extreme, REDUCE_MAX},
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
