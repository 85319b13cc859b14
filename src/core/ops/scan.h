// Scans and softmax along a dimension. Arguments are as in core/ops/reduce.h.
#pragma once

#include "core/plans/scan.h"
#include "core/tensor/tensor.h"

// `fold` is FOLD_SUM or FOLD_PRODUCT.
Status tensor_scan(Tensor *result, const Tensor *input, int dimension, Fold fold);
Status tensor_softmax(Tensor *result, const Tensor *input, int dimension, bool logarithm);
