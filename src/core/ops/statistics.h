// Histograms and multinomial sampling. Results are as in core/tensor/result.h.
#pragma once

#include "core/tensor/tensor.h"

// If `from` equals `to`, the bins span the finite elements.
Status tensor_histogram(Tensor *result, const Tensor *elements, int64_t bins, double from,
                        double to);
// Outside gpu.capture this waits, so that bad weights are this call's error.
Status tensor_multinomial(Tensor *result, const Tensor *weights, int64_t count, bool replaces);
