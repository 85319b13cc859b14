// The samples of core/plans/sampling.h, by their kind.
#pragma once

#include <type_traits>

#include "core/plans/sampling.h"

template <SampleKind Kind>
using Sample = std::conditional_t<Kind == SAMPLE_FLOATS, float,
                                  std::conditional_t<Kind == SAMPLE_DOUBLES, double, int64_t>>;

template <SampleKind Kind> constexpr int SAMPLE_LANES = sizeof(RandomBits) / sizeof(Sample<Kind>);

template <SampleKind Kind>
__device__ void sample_block(const GeneratePlan &plan, int64_t block, Sample<Kind> *samples) {
  if constexpr (Kind == SAMPLE_FLOATS)
    sample_floats(&plan, block, samples);
  else if constexpr (Kind == SAMPLE_DOUBLES)
    sample_doubles(&plan, block, samples);
  else
    sample_integers(&plan, block, samples);
}
