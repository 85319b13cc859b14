// flatten and diag, which are views and copies, and so need no gradient rules of their own.
#include "binding/arguments.h"
#include "binding/module.h"
#include "binding/overloads.h"
#include "binding/tape.h"
#include "binding/tensor.h"
#include "core/ops/map.h"
#include "core/tensor/copy.h"
#include "core/tensor/view.h"

static int flatten(lua_State *L) {
  Match match = check_arguments(L, "Tnn", "(tensor [, from [, to]])");
  Tensor view = *match.tensor[1];
  int rank = view.shape.rank, from = match.at[1] ? check_dimension(L, 2, rank) : 0,
      to = match.at[2] ? check_dimension(L, 3, rank) : rank - 1;
  if (to < from && rank > 0)
    raise_error(L, "the dimensions from %d to %d run backwards", from + 1, to + 1);
  Shape shape = {rank == 0};
  for (int d = 0; d < rank; d++) {
    if (d > from && d <= to)
      shape.size[from] *= view.shape.size[d];
    else
      shape.size[shape.rank++] = view.shape.size[d];
  }
  return view_reshape(&view, &shape) ? push_view(L, 0, &view)
                                     : push_reshaped(L, 0, 1, &view, &shape);
}

// Of a matrix. Above 0, `k` is above the main one.
static Tensor diagonal_of(const Tensor *matrix, int64_t k) {
  Tensor view = *matrix;
  int dimension = k > 0;
  int64_t size = view.shape.size[dimension], skipped = llabs(k) < size ? llabs(k) : size;
  view_narrow(&view, dimension, skipped, size - skipped);
  view_diagonal(&view);
  return view;
}

static int push_diagonal(lua_State *L, int result_index, const Tensor *matrix, int64_t k) {
  Tensor diagonal = diagonal_of(matrix, k);
  if (autograd_of(matrix)->recording) push_view(L, 0, &diagonal);
  return push_reshaped(L, result_index, lua_gettop(L), &diagonal, &diagonal.shape);
}

static int push_diagonal_matrix(lua_State *L, int result_index, int vector_index, int64_t k) {
  const Tensor *vector = check_tensor(L, vector_index);
  int64_t side = tensor_count(vector) + llabs(k);
  Tensor *matrix = push_result(L, 0);
  int matrix_index = lua_gettop(L);
  RUN(L, tensor_create(matrix, tensor_place(vector), vector->dtype, &(Shape){2, {side, side}}));
  RUN(L, tensor_fill(matrix, scalar_from_integer(0)));
  Tensor diagonal = diagonal_of(matrix, k);
  push_view(L, 0, &diagonal);
  lua_pushvalue(L, vector_index);
  call_method(L, "copy", 2);
  lua_settop(L, matrix_index);
  return result_index ? push_reshaped(L, result_index, matrix_index, matrix, &matrix->shape) : 1;
}

static int diag(lua_State *L) {
  Match match = check_arguments(L, "tTn", "([result,] tensor [, diagonal])");
  const Tensor *tensor = match.tensor[match.at[1]];
  int64_t k = match.at[2] ? check_integer(L, match.at[2], "the diagonal") : 0;
  if (tensor->shape.rank == 1) return push_diagonal_matrix(L, match.at[0], match.at[1], k);
  if (tensor->shape.rank != 2)
    raise_error(L, "needs a vector or a matrix, not a %s tensor", shape_text(&tensor->shape).text);
  return push_diagonal(L, match.at[0], tensor, k);
}

void open_shaping(lua_State *L) {
  define_both(L, (const Function[]){{"flatten", flatten}, {"diag", diag}, {NULL}});
}
