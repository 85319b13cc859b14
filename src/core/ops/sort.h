// Sorting along a dimension. Equal elements keep their order, and NaN is the greatest.
#pragma once

#include "core/plans/runs.h"
#include "core/tensor/tensor.h"

typedef struct {
  int dimension;
  int64_t first, kept; // the places to keep of each sorted line, counting from 0
  bool descending;
  int64_t largest_index; // if not 0, the elements are indices, and only those in range need sorting
  bool nan_wins;         // an ascending line that holds NaN gives its first NaN for every place
  bool keys_only;        // the indices may stay unwritten, and equal values stand for each other
} SortCall;

// The results are as in core/tensor/result.h. `values` may be NULL.
Status tensor_sort(Tensor *values, Tensor *indices, const Tensor *source, const SortCall *call);
// The least of the commonest elements of each line, and its last position. Lines are not empty.
Status tensor_mode(Tensor *values, Tensor *indices, const Tensor *source, const SortCall *call);
// The rows of a contiguous tensor that are in ascending order.
Sorted sorted_lines(const Tensor *sorted);
