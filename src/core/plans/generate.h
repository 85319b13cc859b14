// Filling contiguous memory with values that depend only on each element's position: random
// numbers and arithmetic sequences. The CPU and the GPU run this same code.
#pragma once

#include "core/base/dtype.h"
#include "core/plans/shared.h"

// One call that fills a tensor is one draw, whatever its size.
typedef struct {
  uint64_t seed, draws;
} Generator;

typedef enum {
  GENERATE_SEQUENCE,    // p + position·q
  GENERATE_LINSPACE,    // even steps from p to q, both included
  GENERATE_LOGSPACE,    // 10 to the power of that
  GENERATE_UNIFORM,     // from p, up to but never q
  GENERATE_NORMAL,      // mean p, standard deviation q
  GENERATE_LOG_NORMAL,  // e to the power of that
  GENERATE_BERNOULLI,   // 1 with probability p
  GENERATE_EXPONENTIAL, // rate p
  GENERATE_CAUCHY,      // median p, scale q
  GENERATE_GEOMETRIC,   // trials up to the first failure; each succeeds with chance p = exp(-1/q)
  GENERATE_INTEGER,     // whole numbers from p to q, both included
} Distribution;

SHARED_FUNCTION bool is_random(Distribution distribution) {
  return distribution >= GENERATE_UNIFORM;
}

typedef struct {
  Distribution distribution;
  Dtype dtype;
  void *data;
  int64_t count;
  Scalar p, q;
  // Rounding must not carry a sample out of its range: to q if uniform, to 0 if always positive, or
  // past the end of a sequence.
  double lowest, highest;
  const void *chances; // if not NULL, each element's own Bernoulli p, of `chance_dtype`
  Dtype chance_dtype;  // float32 or float64
  Generator generator;
  const Generator *at_replay; // in a graph: the seed, and the draws to add
} GeneratePlan;
