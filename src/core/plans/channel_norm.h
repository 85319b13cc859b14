// Batch and group normalization, forward or backward. The elements that share their statistics are
// a unit: one channel of all samples, or one group of one sample's channels.
#pragma once

#include "core/base/dtype.h"
#include "core/plans/norm.h"
#include "core/plans/shared.h"

// There is at least one element. What is written overlaps nothing else. `input`, `gradient` and
// `result` are packed as samples × channels × places, or with the channels last. All other tensors
// have the compute dtype.
typedef struct {
  bool channels_last;
  bool uses_running; // the running statistics stand for the batch's own, and do not change
  Dtype dtype;
  int64_t samples, channels, places;
  int64_t groups; // 0 for batch normalization
  double epsilon, momentum;
  const void *input, *weight, *bias;     // either parameter may be NULL
  const void *gradient;                  // of the output; NULL on the way forward
  void *result;                          // the output, or the input's gradient
  void *statistics;                      // of each unit: written forward, and read backward
  void *running_mean, *running_variance; // both may be NULL
  int64_t *batches;                      // counts their updates; may be NULL
  void *weight_gradient, *bias_gradient;

  // Elementwise work that a capture has folded in, with the roundings of separate operations. These
  // tensors are packed like the input, and a backend may decline them.
  const void *addend;       // is added to the output, or backward to `gradient`
  bool rectifies;           // forward: ReLU comes last
  const void *rectified;    // backward: the gradient is then 0 where this is not positive
  void *gradient_used;      // receives the outcome, and may be the same tensor as those operands
  bool shows_gradient_used; // otherwise it is only room to work in
} ChannelNormPlan;

SHARED_FUNCTION bool has_folded_work(const ChannelNormPlan *plan) {
  return plan->addend || plan->rectifies || plan->rectified;
}

SHARED_FUNCTION int64_t unit_count(const ChannelNormPlan *plan) {
  return plan->groups ? plan->samples * plan->groups : plan->channels;
}

// A plane is one channel of one sample.
SHARED_FUNCTION int64_t planes_in_unit(const ChannelNormPlan *plan) {
  return plan->groups ? plan->channels / plan->groups : plan->samples;
}

SHARED_FUNCTION int64_t unit_of(const ChannelNormPlan *plan, int64_t sample, int64_t channel) {
  return plan->groups ? sample * plan->groups + channel / planes_in_unit(plan) : channel;
}

// With no epsilon, a constant unit becomes 0, as in Torch7 and PyTorch.
SHARED_FUNCTION double inverse_deviation(const ChannelNormPlan *plan, double variance) {
  return variance + plan->epsilon == 0 ? 0 : INVERSE_DEVIATION(variance, plan->epsilon);
}

// Stores a unit's statistics, from its mean and its sum of squared deviations, and moves the
// running ones towards them. Where those are used instead, the two numbers are ignored.
#define DEFINE_SET_STATISTICS(name, Value)                                                       \
  SHARED_FUNCTION void name(const ChannelNormPlan *plan, int64_t unit, double mean,              \
                            double squares) {                                                    \
    typedef Value Real;                                                                          \
    Real *means = (Real *)plan->running_mean, *variances = (Real *)plan->running_variance;       \
    double count = (double)(planes_in_unit(plan) * plan->places), variance = squares / count;    \
    if (plan->uses_running) {                                                                    \
      mean = means[unit];                                                                        \
      variance = variances[unit];                                                                \
    } else if (means) {                                                                          \
      double kept = 1 - plan->momentum;                                                          \
      means[unit] = (Real)(kept * means[unit] + plan->momentum * mean);                          \
      variances[unit] = (Real)(kept * variances[unit] + plan->momentum * squares / (count - 1)); \
      if (unit == 0 && plan->batches) ++*plan->batches;                                          \
    }                                                                                            \
    Real *statistics = (Real *)plan->statistics + unit * NORM_STATISTICS;                        \
    statistics[NORM_MEAN] = (Real)mean;                                                          \
    statistics[NORM_INVERSE] = (Real)inverse_deviation(plan, variance);                          \
  }
DEFINE_SET_STATISTICS(set_float_statistics, float)
DEFINE_SET_STATISTICS(set_double_statistics, double)
#undef DEFINE_SET_STATISTICS

SHARED_FUNCTION void set_statistics(const ChannelNormPlan *plan, int64_t unit, double mean,
                                    double squares) {
  if (plan->dtype == DTYPE_FLOAT64)
    set_double_statistics(plan, unit, mean, squares);
  else
    set_float_statistics(plan, unit, mean, squares);
}
