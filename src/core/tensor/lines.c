#include "core/tensor/lines.h"

#include <string.h>

#include "core/tensor/walk.h"

void lines_along(Lines *lines, const Tensor *const operands[LINE_OPERANDS], int dimension) {
  Tensor starts = *operands[LINE_INPUT];
  lines->length = starts.shape.size[dimension];
  starts.shape.size[dimension] = 1;
  walk_build(&lines->starts,
             (const Tensor *[MAX_OPERANDS]){&starts, operands[LINE_RESULT], operands[LINE_EXTRA]});
  for (int i = 0; i < LINE_OPERANDS; i++)
    lines->step[i] = operands[i] ? operands[i]->stride[dimension] : 0;
}

void lines_by_result(Lines *lines, const Tensor *input, const Tensor *result, int dimension) {
  Tensor order = *input, repeated = *result;
  order.shape.size[dimension] = 1;
  int64_t stride = 1;
  for (int shared = 1; shared >= 0; shared--)
    for (int d = order.shape.rank - 1; d >= 0; d--) {
      if ((result->shape.size[d] == 1) != shared) continue;
      order.stride[d] = stride;
      stride *= order.shape.size[d];
      if (shared) repeated.stride[d] = 0;
    }
  Walk ordered;
  walk_build(&ordered, (const Tensor *[MAX_OPERANDS]){&order, input, &repeated});
  *lines = (Lines){ordered, input->shape.size[dimension], {input->stride[dimension]}};
  for (int i = 0; i < LINE_OPERANDS; i++) {
    lines->starts.data[i] = ordered.data[i + 1];
    memcpy(lines->starts.stride[i], ordered.stride[i + 1], sizeof ordered.stride[i]);
  }
}

// The finest dimension, unless it is short and another is longer: every line has its cost.
static int choose_dimension(const Walk *walk) {
  const int64_t long_enough = 256;
  int chosen = walk->rank - 1;
  for (int d = chosen - 1; d >= 0 && walk->size[chosen] < long_enough; d--)
    if (walk->size[d] > walk->size[chosen]) chosen = d;
  return chosen;
}

static void remove_dimension(Walk *walk, int dimension) {
  walk->count /= walk->size[dimension];
  walk->size[dimension] = 1;
  if (walk->rank > 1) walk->rank--;
  for (int d = dimension; d < walk->rank && walk->count > 1; d++) {
    walk->size[d] = walk->size[d + 1];
    for (int i = 0; i < LINE_OPERANDS; i++) walk->stride[i][d] = walk->stride[i][d + 1];
  }
}

void lines_covering(Lines *lines, const Tensor *input, const Tensor *paired, void *result) {
  *lines = (Lines){{.rank = 1, .count = 1, .size = {1}}};
  Walk *walk = &lines->starts;
  if (tensor_count(input) > 0) {
    walk_build(walk, (const Tensor *[MAX_OPERANDS]){[LINE_INPUT] = input, [LINE_EXTRA] = paired});
    int dimension = choose_dimension(walk);
    lines->length = walk->size[dimension];
    for (int i = 0; i < LINE_OPERANDS; i++) lines->step[i] = walk->stride[i][dimension];
    remove_dimension(walk, dimension);
  }
  walk->data[LINE_RESULT] = result;
}
