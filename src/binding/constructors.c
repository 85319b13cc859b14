// Constructors that take sizes or bounds. Each also fills a tensor that is given first.
#include <float.h>
#include <math.h>

#include "binding/arguments.h"
#include "binding/module.h"
#include "binding/overloads.h"
#include "binding/placement.h"
#include "binding/tensor.h"
#include "core/ops/generate.h"
#include "core/ops/map.h"
#include "core/tensor/view.h"

enum { ZEROS, ONES, EMPTY };

static Shape check_new_sizes(lua_State *L, const Placement *placement) {
  // `gpu.zeros(x)` and `x:randn()` would throw the elements of x away.
  if (placement->given && lua_gettop(L) == 1)
    raise_error(L, "needs sizes after the tensor to fill. To keep its own, pass x:size()");
  return check_sizes(L, placement->first);
}

static int filled(lua_State *L) {
  Placement placement = take_placement(L, DTYPE_FLOAT32);
  Shape shape = check_new_sizes(L, &placement);
  Tensor *tensor = push_placed(L, &placement, &shape);
  if (call_variant(L) != EMPTY)
    RUN(L, tensor_fill(tensor, scalar_from_integer(call_variant(L) == ONES)));
  return 1;
}

static int full(lua_State *L) {
  const Tensor *single = test_tensor(L, 1);
  if (single ? tensor_count(single) != 1 : lua_type(L, 1) != LUA_TNUMBER)
    raise_error(L, "the value comes first, and must be a number or a tensor of one element");
  if (test_tensor(L, 2))
    raise_error(L, "the sizes must be numbers or a list of them, not a tensor");
  Placement placement = take_options(L, DTYPE_FLOAT32);
  Shape shape = check_sizes(L, 2);
  Tensor *tensor = push_placed(L, &placement, &shape);
  if (single) {
    lua_pushvalue(L, 1);
    call_method(L, "fill", 2);
  } else {
    RUN(L, tensor_fill(tensor, check_scalar(L, 1, "the value")));
  }
  return 1;
}

static int filled_like(lua_State *L) {
  const Tensor *model = test_tensor(L, 1);
  if (!model || !(lua_isnoneornil(L, 2) || lua_istable(L, 2)))
    raise_overload(L, "(tensor [, options])");
  check_no_more(L, 2);
  Placement placement = {.dtype = model->dtype, .device = tensor_place(model)->device};
  Shape shape = model->shape;
  read_placement(L, 2, tensor_options, &placement);
  Tensor *tensor = push_placed(L, &placement, &shape);
  RUN(L, tensor_fill(tensor, scalar_from_integer(call_variant(L) == ONES)));
  return 1;
}

static void check_floating_placement(lua_State *L, const Placement *placement) {
  check_status(L, check_floating(&(Tensor){.dtype = placement->dtype}));
}

static int random_filled(lua_State *L) {
  Placement placement = take_placement(L, DTYPE_FLOAT32);
  Shape shape = check_new_sizes(L, &placement);
  check_floating_placement(L, &placement);
  Tensor *tensor = push_placed(L, &placement, &shape);
  RUN(L, tensor_generate(tensor, call_variant(L), scalar_from_integer(0), scalar_from_integer(1)));
  return 1;
}

static int eye(lua_State *L) {
  Placement placement = take_placement(L, DTYPE_FLOAT32);
  int first = placement.first;
  check_no_more(L, first + 1);
  int64_t rows = check_count(L, first, "the number of rows");
  int64_t columns =
      lua_isnoneornil(L, first + 1) ? rows : check_count(L, first + 1, "the number of columns");
  Tensor *matrix = push_placed(L, &placement, &(Shape){2, {rows, columns}});
  check_status(L, check_writable(matrix));
  RUN(L, tensor_fill(matrix, scalar_from_integer(0)));
  Tensor diagonal = *matrix;
  view_diagonal(&diagonal);
  RUN(L, tensor_fill(&diagonal, scalar_from_integer(1)));
  return 1;
}

static Scalar check_finite(lua_State *L, int index, const char *what) {
  Scalar number = check_scalar(L, index, what);
  if (!isfinite(number.real)) raise_expected(L, index, what, "finite");
  return number;
}

static bool is_int64(Scalar number) { return (double)number.integer == number.real; }

// The whole steps from the start to the end. An end that is missed only because 0.1 and its like
// have been rounded counts as reached.
static double count_steps(Scalar start, Scalar end, Scalar step) {
  if (is_int64(start) && is_int64(end) && is_int64(step) && step.integer != 0) {
    __int128 span = (__int128)end.integer - start.integer, steps = span / step.integer;
    return (double)(steps - (span % step.integer != 0 && (span < 0) != (step.integer < 0)));
  }
  const double most_doubt = 0.01;
  double steps = (end.real - start.real) / step.real;
  double doubt = 4 * DBL_EPSILON * (fabs(start.real) + fabs(end.real)) / fabs(step.real);
  return floor(steps + fmin(doubt, most_doubt));
}

static int range(lua_State *L) {
  Placement placement = take_placement(L, DTYPE_FLOAT32);
  int first = placement.first;
  check_no_more(L, first + 2);
  Scalar start = check_finite(L, first, "the start"), end = check_finite(L, first + 1, "the end");
  Scalar step = lua_isnoneornil(L, first + 2) ? scalar_from_integer(1)
                                              : check_finite(L, first + 2, "the step");
  double count = count_steps(start, end, step) + 1;
  if (!(count >= 0 && count <= (double)MAX_ELEMENTS))
    raise_error(L, "steps of %s do not lead from %s to %s%s", number_text(step.real).text,
                number_text(start.real).text, number_text(end.real).text,
                count > 0 && step.real != 0 ? " within the limit of 2^59 elements" : "");
  if (count > 0 && !dtype_is_float(placement.dtype)) {
    check_status(L, scalar_check(step, DTYPE_INT64));
    check_status(L, scalar_check(start, placement.dtype));
    check_status(
        L, scalar_check(scalar_from_real(start.real + (count - 1) * step.real), placement.dtype));
  }
  Tensor *tensor = push_placed(L, &placement, &(Shape){1, {(int64_t)count}});
  RUN(L, tensor_range(tensor, start, step, end.real));
  return 1;
}

static int spaced(lua_State *L) {
  Placement placement = take_placement(L, DTYPE_FLOAT32);
  int first = placement.first;
  check_no_more(L, first + 2);
  Scalar start = check_finite(L, first, "the start"), end = check_finite(L, first + 1, "the end");
  int64_t count =
      lua_isnoneornil(L, first + 2) ? 100 : check_count(L, first + 2, "the number of points");
  check_floating_placement(L, &placement);
  if (!isfinite((end.real - start.real) * (double)count))
    raise_error(L, "%s and %s are too far apart", number_text(start.real).text,
                number_text(end.real).text);
  Tensor *tensor = push_placed(L, &placement, &(Shape){1, {count}});
  RUN(L, tensor_generate(tensor, call_variant(L), start, end));
  return 1;
}

void open_constructors(lua_State *L) {
  static const Function constructors[] = {{"zeros", filled, ZEROS},
                                          {"ones", filled, ONES},
                                          {"zerosLike", filled_like, ZEROS},
                                          {"onesLike", filled_like, ONES},
                                          {"rand", random_filled, GENERATE_UNIFORM},
                                          {"randn", random_filled, GENERATE_NORMAL},
                                          {"eye", eye},
                                          {"range", range},
                                          {"linspace", spaced, GENERATE_LINSPACE},
                                          {"logspace", spaced, GENERATE_LOGSPACE},
                                          {NULL}};
  define_both(L, constructors);
  define_functions(L, (const Function[]){{"empty", filled, EMPTY}, {"full", full}, {NULL}});
}
