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

// The usual case, in which the walk is one row.
static bool all_contiguous(const Tensor *const operands[MAX_OPERANDS]) {
  int64_t expected = 1, differences = 0;
  for (int d = operands[0]->shape.rank - 1; d >= 0; expected *= operands[0]->shape.size[d--])
    _Pragma("GCC unroll 4") for (int i = 0; i < MAX_OPERANDS; i++) {
      if (operands[i]) differences |= operands[i]->stride[d] ^ expected;
    }
  return differences == 0;
}

void walk_build(Walk *walk, const Tensor *const operands[MAX_OPERANDS]) {
  const Tensor *result = operands[0];
  *walk = (Walk){.count = tensor_count(result), .size = {1}};
  bool is_row = walk->count > 1 && all_contiguous(operands);
  _Pragma("GCC unroll 4") for (int i = 0; i < MAX_OPERANDS; i++) {
    if (!operands[i]) continue;
    walk->data[i] = tensor_data(operands[i]);
    walk->stride[i][0] = is_row;
  }
  if (is_row) {
    walk->size[walk->rank++] = walk->count;
    return;
  }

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
