#include "core/ops/reduce_over.h"

#include "core/tensor/copy.h"
#include "core/tensor/view.h"

static bool has(Dimensions dimensions, int d) { return dimensions >> d & 1; }

// Folds the dimensions into the one with the finest stride, as far as their strides allow. Returns
// that one, and takes those that it has used out of the set.
static int merge_finest(Tensor *view, Dimensions *dimensions) {
  int64_t *size = view->shape.size, *stride = view->stride;
  int finest = __builtin_ctz(*dimensions), rank = view->shape.rank;
  for (int d = 0; d < rank; d++)
    if (has(*dimensions, d) && size[d] != 1 && (size[finest] == 1 || stride[d] < stride[finest]))
      finest = d;
  *dimensions &= ~(1U << finest);
  for (int d = 0; d < rank; d++) {
    bool continues =
        size[d] <= 1 || size[finest] == 0 || stride[d] == stride[finest] * size[finest];
    if (!has(*dimensions, d) || !continues) continue;
    size[finest] *= size[d];
    size[d] = 1;
    *dimensions &= ~(1U << d);
    d = -1;
  }
  return finest;
}

static bool adds_up(ReduceOp op) {
  return op == REDUCE_SUM || op == REDUCE_MEAN || op == REDUCE_LOG_SUM_EXP;
}

// Whether some of the dimensions can be reduced first, and then the results of that.
static bool works_in_stages(ReduceOp op) {
  return adds_up(op) || op == REDUCE_MIN || op == REDUCE_MAX || op == REDUCE_ALL ||
         op == REDUCE_ANY;
}

// Many short lines are slow, and leave much for the next stage, so a longer dimension goes first.
static int prefer_longer(const Tensor *input, int along, Dimensions *left) {
  enum { SHORT_LINE = 64 };
  const int64_t *size = input->shape.size;
  int longest = along;
  for (int d = 0; d < input->shape.rank && size[along] < SHORT_LINE; d++)
    if (has(*left, d) && size[d] > size[longest]) longest = d;
  *left = (*left | 1U << along) & ~(1U << longest);
  return longest;
}

// A GPU can merge the states of several lines, which pays if they are rows and far larger than
// their states.
static bool merges_lines(const Tensor *input, int along) {
  enum { FEWEST_BYTES = 256, LONGEST_STEP = 4 };
  return !tensor_place(input)->backend->is_host && tensor_count(input) > 0 &&
         input->stride[along] <= LONGEST_STEP &&
         input->shape.size[along] * dtype_size(input->dtype) >= FEWEST_BYTES;
}

// A copy of the input, laid out so that the dimensions merge.
static Status bring_together(Tensor *owned, const Tensor *input, Dimensions dimensions) {
  TRY(tensor_create(owned, tensor_place(input), input->dtype, &input->shape));
  int64_t stride = 1;
  for (int reduced = 1; reduced >= 0; reduced--)
    for (int d = input->shape.rank - 1; d >= 0; d--) {
      if (has(dimensions, d) != reduced) continue;
      owned->stride[d] = stride;
      stride *= input->shape.size[d];
    }
  return tensor_copy(owned, input);
}

// An extreme always comes with its positions.
static Status reduce_along(Tensor *result, const Reduction *reduction, int dimension) {
  OWNED Tensor unused = {0};
  bool is_extreme = reduction->op == REDUCE_MIN || reduction->op == REDUCE_MAX;
  return tensor_reduce_along(result, is_extreme ? &unused : NULL, reduction, dimension);
}

Status tensor_reduce_over(Tensor *result, const Reduction *reduction, Dimensions dimensions) {
  Tensor merged = *reduction->input;
  Dimensions left = dimensions;
  int along = merge_finest(&merged, &left);
  bool staged = works_in_stages(reduction->op);
  if (staged) along = prefer_longer(&merged, along, &left);
  Reduction stage = *reduction;
  stage.input = &merged;
  if (!staged && merges_lines(&merged, along)) stage.also = left;
  if (left == stage.also) return reduce_along(result, &stage, along);

  OWNED Tensor between = {0};
  Reduction first = stage;
  const Dtype widest = DTYPE_FLOAT64;
  if (adds_up(reduction->op) && dtype_is_float(merged.dtype)) { // so that it is rounded once
    first.result_dtype = &widest;
    if (!stage.result_dtype) stage.result_dtype = &merged.dtype;
  }
  TRY(staged ? reduce_along(&between, &first, along)
             : bring_together(&between, reduction->input, dimensions));
  stage.input = &between;
  return tensor_reduce_over(result, &stage, staged ? left : dimensions);
}

Status tensor_reduce_whole(Tensor *result, const Reduction *reduction) {
  Tensor input = *reduction->input;
  if (input.shape.rank == 0) tensor_set_contiguous(&input, &(Shape){1, {0}});
  Reduction whole = *reduction;
  whole.input = &input;
  TRY(tensor_reduce_over(result, &whole, all_dimensions(&input)));
  view_reshape(result, &(Shape){1, {1}});
  return STATUS_OK;
}
