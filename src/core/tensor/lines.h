// Building the Lines of core/plans/lines.h from tensors.
#pragma once

#include "core/plans/lines.h"
#include "core/tensor/tensor.h"

// The lines along a dimension; there is at least one. The operands have the input's sizes in every
// other dimension, and the last may be NULL.
void lines_along(Lines *lines, const Tensor *const operands[LINE_OPERANDS], int dimension);
// Lines that cover the input, and `paired` if given, in any order. All lead to the one `result`.
void lines_covering(Lines *lines, const Tensor *input, const Tensor *paired, void *result);
// As `lines_along`, where the result has a size of 1 in further dimensions too. The lines that
// share an element of it follow each other.
void lines_by_result(Lines *lines, const Tensor *input, const Tensor *result, int dimension);
