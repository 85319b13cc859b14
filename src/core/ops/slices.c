#include "core/ops/slices.h"

#include "core/tensor/broadcast.h"
#include "core/tensor/copy.h"
#include "core/tensor/result.h"
#include "core/tensor/view.h"

static Status replace_dimension(Shape *shape, int dimension, const Shape *sizes) {
  Shape whole = {0};
  if (shape->rank - 1 + sizes->rank > MAX_RANK)
    return INVALID("%s indices into a %s tensor give more than %d dimensions",
                   shape_text(sizes).text, shape_text(shape).text, MAX_RANK);
  for (int d = 0; d < shape->rank; d++)
    for (int k = 0; k < (d == dimension ? sizes->rank : 1); k++)
      whole.size[whole.rank++] = d == dimension ? sizes->size[k] : shape->size[d];
  *shape = whole;
  return shape_check(shape);
}

// A sum pairs its slices' elements as `add` does. Copies take any with as many elements.
static Status check_addend(const Tensor *target, const IndexCall *call) {
  Tensor slice = *target, addend = *call->source;
  int dimension = call->dimension;
  bool has_slices = dimension < addend.shape.rank && tensor_count(&addend) > 0 &&
                    tensor_count(&slice) > 0 &&
                    addend.shape.size[dimension] == tensor_count(call->index);
  if (!has_slices) return STATUS_OK;
  TRY(view_select(&slice, dimension, 0));
  TRY(view_select(&addend, dimension, 0));
  return tensor_count(&addend) == tensor_count(&slice) ? check_operand_fits(&slice, &addend)
                                                       : STATUS_OK;
}

static Status gather(Tensor *result, const IndexCall *flat, const Shape *shape,
                     const Shape *flat_shape) {
  OWNED Tensor out = {0}, rows = {0};
  TRY(result_open_plain(&out, result, tensor_place(flat->source), flat->source->dtype, shape,
                        (const Tensor *[]){flat->source, flat->index, NULL}));
  TRY(tensor_conform(&rows, &out, flat_shape));
  TRY(tensor_index(&rows, flat));
  return result_close(result, &out);
}

Status tensor_index_slices(Tensor *target, const IndexCall *call) {
  const Tensor *indexed = call->op == INDEX_GATHER ? call->source : target;
  if (call->index->shape.rank <= 1 || indexed->torch7_rules) {
    if (call->op == INDEX_ADD) TRY(check_addend(target, call));
    return tensor_index(target, call);
  }
  Shape shape = indexed->shape, flat_shape = shape, vector = {1, {tensor_count(call->index)}};
  TRY(replace_dimension(&shape, call->dimension, &call->index->shape));
  flat_shape.size[call->dimension] = vector.size[0];
  OWNED Tensor index = {0}, source = {0};
  TRY(tensor_conform(&index, call->index, &vector));
  IndexCall flat = *call;
  flat.index = &index;
  if (call->op == INDEX_GATHER) return gather(target, &flat, &shape, &flat_shape);
  if (call->source) {
    Tensor expanded = *call->source;
    if (!view_expand(&expanded, &shape))
      return INVALID("the source is %s, but these indices need %s",
                     shape_text(&expanded.shape).text, shape_text(&shape).text);
    TRY(tensor_conform(&source, &expanded, &flat_shape));
    flat.source = &source;
  }
  return tensor_index(target, &flat);
}
