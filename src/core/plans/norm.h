// The mathematics of every normalization, for float or double: y = normalized·weight + bias.
#pragma once

#include <math.h>

#define INVERSE_DEVIATION(variance, epsilon) (1 / sqrt((variance) + (epsilon)))
#define NORMALIZED(x, mean, inverse) (((x) - (mean)) * (inverse))
// The gradient of x, from `slope`, that of its normalized value. The two means are over all that
// shares x's statistics, of slope and of slope·normalized.
#define NORM_GRADIENT(slope, normalized, inverse, mean_slope, mean_product) \
  ((inverse) * ((slope) - (mean_slope) - (normalized) * (mean_product)))

// Statistics are pairs in the dtype that arithmetic is done in.
enum { NORM_MEAN, NORM_INVERSE, NORM_STATISTICS };
