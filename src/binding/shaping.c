// flatten, diag and repeatTensor, which are views and copies, and so need no gradient rules.
#include <inttypes.h>

#include "binding/arguments.h"
#include "binding/module.h"
#include "binding/overloads.h"
#include "binding/second_result.h"
#include "binding/tape.h"
#include "binding/tensor.h"
#include "core/tensor/result.h"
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

// Pushes a contiguous tensor to write to: the caller's, unless that has gaps or holds the operand.
static Tensor *open_output(lua_State *L, int result_index, const Tensor *operand,
                           const Shape *shape) {
  const Tensor *given = result_index ? check_tensor(L, result_index) : NULL;
  if (given) check_status(L, check_same_kind(operand, given));
  bool is_direct = given && tensor_is_contiguous(given) && given->storage != operand->storage;
  Tensor *out = push_result(L, is_direct ? result_index : 0);
  RUN(L, is_direct ? result_resize(out, shape)
                   : tensor_create(out, tensor_place(operand), operand->dtype, shape));
  return out;
}

// The output is on top of the stack.
static int close_output(lua_State *L, int result_index) {
  int top = lua_gettop(L);
  if (!result_index || lua_rawequal(L, result_index, top)) return 1;
  const Tensor *out = check_tensor(L, top);
  push_reshaped(L, result_index, top, out, &out->shape);
  lua_pushvalue(L, top);
  call_method(L, "free", 1);
  lua_pop(L, 1);
  return 1;
}

// Through the method, which the tape sees.
static void copy_view(lua_State *L, const Tensor *to, const Tensor *from) {
  push_view(L, 0, to);
  push_view(L, 0, from);
  call_method(L, "copy", 2);
  lua_pop(L, 1);
}

static int push_diagonal_matrix(lua_State *L, int result_index, const Tensor *vector, int64_t k) {
  int64_t side = tensor_count(vector) + llabs(k);
  const Tensor *out = open_output(L, result_index, vector, &(Shape){2, {side, side}});
  call_method(L, "zero", 1);
  Tensor diagonal = diagonal_of(out, k);
  copy_view(L, &diagonal, vector);
  return close_output(L, result_index);
}

static int diag(lua_State *L) {
  Match match = check_arguments(L, "tTn", "([result,] tensor [, diagonal])");
  const Tensor *tensor = match.tensor[match.at[1]];
  int64_t k = match.at[2] ? check_integer(L, match.at[2], "the diagonal") : 0;
  if (tensor->shape.rank == 1) return push_diagonal_matrix(L, match.at[0], tensor, k);
  if (tensor->shape.rank != 2)
    raise_error(L, "needs a vector or a matrix, not a %s tensor", shape_text(&tensor->shape).text);
  return push_diagonal(L, match.at[0], tensor, k);
}

typedef struct {
  int64_t size, to_stride, from_stride;
} Axis;

// Loops over the axes that a view has no room for.
static void copy_along(lua_State *L, Tensor to, Tensor from, const Axis *axes, int count) {
  if (count > MAX_RANK) {
    for (int64_t i = 0; i < axes->size; i++) {
      copy_along(L, to, from, axes + 1, count - 1);
      to.offset += axes->to_stride, from.offset += axes->from_stride;
    }
    return;
  }
  to.shape = (Shape){count > 0 ? count : 1, {1}};
  for (int d = 0; d < count; d++) {
    to.shape.size[d] = axes[d].size;
    to.stride[d] = axes[d].to_stride, from.stride[d] = axes[d].from_stride;
  }
  from.shape = to.shape;
  copy_view(L, &to, &from);
}

static Shape check_counts(lua_State *L, int first, const Tensor *source) {
  if (source->shape.rank == 0) raise_error(L, "an empty tensor has nothing to repeat");
  Shape counts = check_integers(L, first, "a count");
  if (counts.rank < source->shape.rank)
    raise_error(L, "a %s tensor needs at least %d counts, not %d", shape_text(&source->shape).text,
                source->shape.rank, counts.rank);
  for (int d = 0; d < counts.rank; d++)
    if (counts.size[d] < 0)
      raise_error(L, "a count must be at least 0, not %" PRId64, counts.size[d]);
  return counts;
}

static int repeat_tensor(lua_State *L) {
  if (!test_tensor(L, 1)) raise_overload(L, "([result,] tensor, counts...)");
  int result_index = test_tensor(L, 2) != NULL;
  if (result_index) refuse_second_result(L, lua_gettop(L));
  Tensor source = *check_tensor(L, result_index + 1);
  Shape counts = check_counts(L, result_index + 2, &source), shape = counts;
  while (source.shape.rank < counts.rank) view_insert_dimension(&source, 0);
  for (int d = 0; d < shape.rank; d++)
    if (__builtin_mul_overflow(counts.size[d], source.shape.size[d], &shape.size[d]))
      raise_error(L, "the result is too large: the limit is 2^59 elements");
  const Tensor *out = open_output(L, result_index, &source, &shape);
  Axis axes[2 * MAX_RANK];
  int count = 0;
  for (int d = 0; d < shape.rank; d++) {
    int64_t size = source.shape.size[d];
    if (counts.size[d] > 1) axes[count++] = (Axis){counts.size[d], size * out->stride[d], 0};
    if (size > 1) axes[count++] = (Axis){size, out->stride[d], source.stride[d]};
  }
  if (tensor_count(out) > 0) copy_along(L, *out, source, axes, count);
  return close_output(L, result_index);
}

void open_shaping(lua_State *L) {
  define_both(L,
              (const Function[]){
                  {"flatten", flatten}, {"diag", diag}, {"repeatTensor", repeat_tensor}, {NULL}});
}
