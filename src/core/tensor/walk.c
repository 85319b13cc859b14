#include "core/tensor/walk.h"

// The dimensions longer than 1, by falling stride, so that writes are as sequential as they can be.
static int order_dimensions(const Tensor *result, int *order) {
  int count = 0;
  for (int d = 0; d < result->shape.rank; d++) {
    if (result->shape.size[d] == 1) continue;
    int at = count++;
    for (; at > 0 && result->stride[order[at - 1]] < result->stride[d]; at--)
      order[at] = order[at - 1];
    order[at] = d;
  }
  return count;
}

void walk_build(Walk *walk, const Tensor *const operands[MAX_OPERANDS]) {
  const Tensor *result = operands[0];
  *walk = (Walk){.count = tensor_count(result), .size = {1}};
  for (int i = 0; i < MAX_OPERANDS; i++)
    if (operands[i]) walk->data[i] = tensor_data(operands[i]);

  int order[MAX_RANK], count = order_dimensions(result, order);
  for (int k = 0; k < count; k++) {
    int d = order[k];
    int64_t size = result->shape.size[d];
    bool merges = walk->rank > 0;
    for (int i = 0; merges && i < MAX_OPERANDS; i++)
      merges = !operands[i] || walk->stride[i][walk->rank - 1] == size * operands[i]->stride[d];
    if (merges)
      walk->size[walk->rank - 1] *= size;
    else
      walk->size[walk->rank++] = size;
    for (int i = 0; i < MAX_OPERANDS; i++)
      if (operands[i]) walk->stride[i][walk->rank - 1] = operands[i]->stride[d];
  }
  if (walk->rank == 0) walk->rank = 1;
}
