#include "core/ops/index.h"

#include <inttypes.h>

#include "core/ops/map.h"
#include "core/ops/sort.h"
#include "core/runtime/task.h"
#include "core/tensor/copy.h"
#include "core/tensor/result.h"
#include "core/tensor/view.h"
#include "core/tensor/walk.h"

// Finds the shape that the operation walks, and a view of the indices that expands to it.
static Status check_index(const IndexCall *call, const Tensor *indexed, Shape *shape,
                          Tensor *index) {
  int dimension = call->dimension;
  *index = *call->index;
  *shape = indexed->shape;
  TRY(check_same_place(indexed, index));
  if (index->dtype != DTYPE_INT64 && index->dtype != DTYPE_INT32)
    return INVALID("the indices are %s; they must be int64 or int32. Convert them with :long()",
                   dtype_name(index->dtype));
  if (call->slices) {
    if (index->shape.rank > 1)
      return INVALID("the indices are %s; they must be a vector. Use :view(-1)",
                     shape_text(&index->shape).text);
    Shape lined_up = {shape->rank};
    shape->size[dimension] = tensor_count(index);
    for (int d = 0; d < shape->rank; d++) lined_up.size[d] = d == dimension ? shape->size[d] : 1;
    view_reshape(index, &lined_up);
  } else {
    shape->size[dimension] = index->shape.size[dimension];
    if (!shape_equal(shape, &index->shape))
      return INVALID("the indices are %s and the tensor is %s; they may differ only in the size of "
                     "dimension %d",
                     shape_text(&index->shape).text, shape_text(&indexed->shape).text,
                     dimension + 1);
  }
  return shape_check(shape);
}

static void move_dimension(Tensor *view, int from, int to) {
  for (int way = from < to ? 1 : -1; from != to; from += way)
    view_transpose(view, from, from + way);
}

// The source under `shape`. As in Torch7, a slice need only have as many elements as the target's,
// and by its rules a scatter leaves out what lies beyond its indices.
static Status conform_source(Tensor *owned, const IndexCall *call, const Shape *shape,
                             bool torch7_rules) {
  int dimension = call->dimension;
  Tensor source = *call->source, model = {.shape = *shape};
  int64_t length = dimension < source.shape.rank ? source.shape.size[dimension] : -1;
  bool is_longer =
      source.shape.rank == shape->rank && length > shape->size[dimension] && length > 1;
  if (!call->slices && is_longer) {
    if (!torch7_rules)
      return INVALID("the source is %s, but these indices need %s. For its first elements write "
                     "source:narrow(%d, 1, %" PRId64 ")",
                     shape_text(&source.shape).text, shape_text(shape).text, dimension + 1,
                     shape->size[dimension]);
    TRY(view_narrow(&source, dimension, 0, shape->size[dimension]));
  }
  if (view_expand(&source, shape) || (source.shape.rank == 0 && shape_count(shape) == 0)) {
    tensor_assign(owned, &source);
    return STATUS_OK;
  }
  if (!call->slices || length != shape->size[dimension] ||
      tensor_count(&source) != shape_count(shape))
    return INVALID("the source is %s, but these indices need %s",
                   shape_text(&call->source->shape).text, shape_text(shape).text);
  move_dimension(&source, dimension, 0);
  move_dimension(&model, dimension, 0);
  TRY(tensor_conform(owned, &source, &model.shape));
  move_dimension(owned, 0, dimension);
  return STATUS_OK;
}

// The tensors of one plan. `source` and `origin` may be NULL.
typedef struct {
  const Tensor *target, *source, *index, *origin;
  bool by_lines, by_places, claimed;
} Operands;

static Status submit_index(const IndexCall *call, const Shape *shape, Operands given) {
  if (shape_count(shape) == 0) return STATUS_OK;
  int dimension = call->dimension;
  Tensor target = *given.target, source = given.source ? *given.source : target,
         index = *given.index, position = {index.storage, .shape = *shape};
  IndexPlan plan = {call->op, target.dtype, index.dtype,
                    (call->op == INDEX_GATHER ? source : target).shape.size[dimension],
                    shape->size[dimension]};
  target.shape = source.shape = *shape;
  view_expand(&index, shape);
  position.stride[dimension] = 1;
  const Tensor *operands[MAX_OPERANDS] = {&target, given.source ? &source : NULL, &index,
                                          &position};
  walk_build(&plan.walk, operands);
  for (int i = 0; i < AT_POSITION; i++)
    if (operands[i]) plan.step[i] = operands[i]->stride[dimension];
  plan.by_lines = given.by_lines;
  plan.by_places = given.by_places;
  plan.claimed = given.claimed;
  if (given.origin) plan.origin = tensor_data(given.origin);
  if (!given.source) scalar_store(target.dtype, &plan.value, call->value);
  Place *place = tensor_place(&target);
  return SUBMIT(place, place->backend->index, plan, writing(&target), reading(given.source),
                reading(&index), reading(given.origin));
}

static Status gather(Tensor *result, const IndexCall *call) {
  const Tensor *source = call->source;
  Shape shape;
  Tensor index;
  TRY(check_index(call, source, &shape, &index));
  OWNED Tensor out = {0};
  TRY(result_open(&out, result, tensor_place(source), source->dtype, &shape));
  if (tensors_overlap(&out, source) || tensors_overlap(&out, &index)) TRY(result_divert(&out));
  TRY(submit_index(call, &shape, (Operands){&out, source, &index}));
  return result_close(result, &out);
}

// Whether equal indices must first be brought together. The CPU writes in order, and needs that
// only to round a sum once. A GPU adds wide integers atomically; otherwise each of its threads can
// search its whole line for duplicates, which beats a sort while there is little to search.
static bool sorts_first(const IndexCall *call, const Tensor *target, const Shape *shape) {
  enum { ALWAYS_SEARCHED = 8, LONGEST_SEARCH = 512, MOST_COMPARISONS = 1 << 25 };
  int64_t length = shape->size[call->dimension];
  size_t element_size = dtype_size(target->dtype);
  if (call->op == INDEX_FILL) return false;
  if (tensor_place(target)->backend->is_host) return call->op == INDEX_ADD && element_size == 2;
  if (call->op == INDEX_ADD && !dtype_is_float(target->dtype) && element_size > 1) return false;
  return length > ALWAYS_SEARCHED &&
         (length > LONGEST_SEARCH || shape_count(shape) > MOST_COMPARISONS / length);
}

// Whether there are lines enough to fill a GPU, so that it needs no sort after all.
static bool has_many_lines(const IndexCall *call, const Tensor *target, const Tensor *index) {
  enum { FEWEST_LINES = 128 };
  return !tensor_place(target)->backend->is_host &&
         target->shape.size[call->dimension] <= UINT32_MAX &&
         tensor_count(index) / FEWEST_LINES >= index->shape.size[call->dimension];
}

// Going by lines would round a sum of 16 bits at each step.
static bool rounds_sums(const IndexCall *call, const Tensor *target) {
  return call->op == INDEX_ADD && dtype_size(target->dtype) == 2;
}

// Whether the indices reach so much of the target that a pass over all of it costs little.
static bool is_dense(const IndexCall *call, const Tensor *target, const Tensor *index) {
  enum { SPARSEST = 4 };
  return target->shape.size[call->dimension] / SPARSEST <= index->shape.size[call->dimension];
}

// Whether going by lines is better done in a contiguous copy, in float32 if a sum would round.
static bool needs_working_copy(const IndexCall *call, const Tensor *target, const Tensor *index) {
  enum { LONG_LINE = 1024, LONGEST_STEP = 4 };
  int d = call->dimension;
  bool lies_across = d == target->shape.rank - 1 && target->shape.size[d] >= LONG_LINE &&
                     target->stride[d] > LONGEST_STEP;
  return is_dense(call, target, index) && (rounds_sums(call, target) || lies_across);
}

static Status scatter_in_copy(const Tensor *target, const Tensor *source, const Tensor *index,
                              const IndexCall *call, const Shape *shape) {
  Dtype dtype = rounds_sums(call, target) ? DTYPE_FLOAT32 : target->dtype;
  OWNED Tensor copy = {0}, terms = {0};
  TRY(tensor_convert(&copy, target, tensor_place(target), dtype));
  tensor_assign(&terms, source);
  if (dtype != source->dtype) TRY(tensor_convert(&terms, source, tensor_place(target), dtype));
  TRY(submit_index(call, shape, (Operands){&copy, &terms, index, .by_lines = true}));
  return tensor_copy(target, &copy);
}

// Whether a GPU does better to sort the terms of a sum themselves: the lines are so long that
// sorting their indices would take as many passes, and no two share them.
static bool goes_by_places(const IndexCall *call, const Tensor *target, const Tensor *index,
                           const Shape *shape) {
  enum { SHORTEST_LINE = 1 << 15 };
  return call->op == INDEX_ADD && dtype_is_float(target->dtype) &&
         !tensor_place(target)->backend->is_host && shape->size[call->dimension] >= SHORTEST_LINE &&
         tensor_count(index) == shape_count(shape) &&
         (tensor_count(index) | tensor_extent(target)) <= INT32_MAX && tensor_count(target) > 0;
}

// Whether a scatter does better to find each index's last position, and then gather. That visits
// the whole target.
static bool goes_by_claims(const IndexCall *call, const Tensor *target, const Tensor *index) {
  return call->op == INDEX_SCATTER && index->shape.size[call->dimension] < INT32_MAX &&
         is_dense(call, target, index);
}

static Status scatter_by_claims(const Tensor *target, const Tensor *source, const Tensor *index,
                                int dimension) {
  OWNED Tensor claims = {0};
  Shape shape = index->shape;
  shape.size[dimension] = target->shape.size[dimension];
  TRY(tensor_create(&claims, tensor_place(target), DTYPE_INT32, &shape));
  TRY(tensor_fill(&claims, scalar_from_integer(0)));
  TRY(submit_index(&(IndexCall){INDEX_CLAIM, .dimension = dimension}, &index->shape,
                   (Operands){&claims, .index = index}));
  return submit_index(&(IndexCall){INDEX_GATHER, .dimension = dimension}, &target->shape,
                      (Operands){target, source, &claims, .claimed = true});
}

// A GPU reads each slice along the target's rows, so a source that runs across them would cost a
// sector for every element.
static bool is_worth_turning(const IndexCall *call, const Tensor *target, const Tensor *source) {
  enum { FEWEST_ELEMENTS = 1 << 20, SHORTEST_ROW = 8 };
  int last = target->shape.rank - 1;
  return call->slices && !tensor_place(target)->backend->is_host && call->dimension < last &&
         tensor_count(source) >= FEWEST_ELEMENTS && source->shape.size[last] >= SHORTEST_ROW &&
         source->stride[last] >= SHORTEST_ROW && target->stride[last] < SHORTEST_ROW &&
         (call->op == INDEX_SCATTER || dtype_is_float(target->dtype)) &&
         !tensor_overlaps_itself(source);
}

static Status scatter(const Tensor *target, const IndexCall *call) {
  Shape shape;
  Tensor given_index;
  TRY(check_index(call, target, &shape, &given_index));
  TRY(check_writable(target));
  OWNED Tensor source = {0};
  OWNED Tensor index = {0};
  OWNED Tensor origin = {0};
  if (call->source) {
    TRY(check_same_kind(target, call->source));
    TRY(conform_source(&source, call, &shape, target->torch7_rules));
    if (tensors_overlap(target, &source) || is_worth_turning(call, target, &source))
      TRY(tensor_clone(&source, &source));
  } else {
    TRY(scalar_check(call->value, target->dtype));
  }
  bool sorts = sorts_first(call, target, &shape);
  // Lines that an expanded tensor repeats need sorting only once.
  for (int d = 0; sorts && d < shape.rank; d++)
    if (d != call->dimension && given_index.stride[d] == 0 && shape.size[d] > 0)
      given_index.shape.size[d] = 1;
  bool by_lines = sorts && has_many_lines(call, target, &given_index);
  if (by_lines && needs_working_copy(call, target, &given_index))
    return scatter_in_copy(target, &source, &given_index, call, &shape);
  by_lines &= !rounds_sums(call, target);
  if (sorts && !by_lines && goes_by_claims(call, target, &given_index))
    return scatter_by_claims(target, &source, &given_index, call->dimension);
  bool by_places = !by_lines && goes_by_places(call, target, &given_index, &shape);
  if (sorts && !by_lines && !by_places) {
    SortCall sort = {call->dimension, 0, shape.size[call->dimension],
                     .largest_index = target->shape.size[call->dimension]};
    TRY(tensor_sort(&index, &origin, &given_index, &sort));
  } else if (tensors_overlap(target, &given_index)) {
    TRY(tensor_clone(&index, &given_index));
  }
  return submit_index(call, &shape,
                      (Operands){target, source.storage ? &source : NULL,
                                 index.storage ? &index : &given_index,
                                 origin.storage ? &origin : NULL, by_lines, by_places});
}

Status tensor_index(Tensor *target, const IndexCall *call) {
  return call->op == INDEX_GATHER ? gather(target, call) : scatter(target, call);
}
