// An optimizer's work on many contiguous tensors of one dtype at once.
#pragma once

#include <math.h>

#include "core/base/dtype.h"
#include "core/plans/shared.h"

typedef enum {
  RULE_SGD,
  RULE_MOMENTUM,
  RULE_NESTEROV,
  RULE_ADAM,
  RULE_ADAMW,
  RULE_SQUARES, // adds the squares of all the values to `scalar`
  RULE_CLIP,    // scales the values, whose squares sum to `scalar`, to a norm of at most `limit`
} Rule;

typedef struct {
  Rule rule;
  double beta1, beta2; // the first is also SGD's momentum
  double epsilon, weight_decay, limit;
} OptimizerSettings;

// A parameter's state is one vector in the compute dtype: this header, and then its moments. The
// header holds the count of steps, and the coefficients of the step in progress.
enum {
  STATE_STEPS,
  STATE_SKIPS, // not 0 if earlier work has faulted, and so the gradients are wrong
  STATE_RATE,
  STATE_CORRECTION,
  STATE_SHRINK,
  STATE_DECAY,
  STATE_BETA1,
  STATE_REST1,
  STATE_BETA2,
  STATE_REST2,
  STATE_EPSILON,
  STATE_FIELDS,
  STATE_HEADER = 32 // so that the moments start on a cache line
};

SHARED_FUNCTION bool is_update(Rule rule) { return rule < RULE_SQUARES; }
SHARED_FUNCTION int moment_count(Rule rule) { return rule >= RULE_ADAM ? 2 : rule != RULE_SGD; }

// Where a moment starts in the state. The one after the last gives its length.
SHARED_FUNCTION int64_t moment_offset(int64_t count, int moment) {
  return STATE_HEADER + moment * ((count + STATE_HEADER - 1) / STATE_HEADER * STATE_HEADER);
}

// As many as fit the 4 KiB of a kernel's parameters.
enum { MOST_TENSORS = 108 };

// `count` is at least 1. Only updates have a gradient and a state. Nothing written overlaps.
typedef struct {
  void *values;
  const void *gradient;
  void *state;
  int64_t count;
} OptimizerEntry;

typedef struct {
  OptimizerSettings settings;
  double *scalar; // on the device, so that it may change between replays: an update's learning rate
  Dtype dtype;
  int count;
  OptimizerEntry entries[MOST_TENSORS];
} OptimizerPlan;

// Fills in the header for the step after `steps`.
SHARED_FUNCTION void begin_step(const OptimizerSettings *settings, double rate, double steps,
                                double header[STATE_FIELDS]) {
  bool adapts = moment_count(settings->rule) == 2, decouples = settings->rule == RULE_ADAMW;
  header[STATE_STEPS] = ++steps;
  header[STATE_SKIPS] = 0;
  header[STATE_RATE] = adapts ? rate / (1 - pow(settings->beta1, steps)) : rate;
  header[STATE_CORRECTION] = adapts ? 1 / sqrt(1 - pow(settings->beta2, steps)) : 1;
  header[STATE_SHRINK] = decouples ? 1 - rate * settings->weight_decay : 1;
  header[STATE_DECAY] = decouples ? 0 : settings->weight_decay;
  header[STATE_BETA1] = settings->beta1;
  header[STATE_REST1] = 1 - settings->beta1;
  header[STATE_BETA2] = settings->beta2;
  header[STATE_REST2] = 1 - settings->beta2;
  header[STATE_EPSILON] = settings->epsilon;
}

// One element's new value. It updates the moments that the rule has.
#define DEFINE_UPDATED(name, Real, root)                                                        \
  SHARED_FUNCTION Real name(Rule rule, const Real header[STATE_FIELDS], Real value, Real slope, \
                            Real first[1], Real second[1]) {                                    \
    slope += header[STATE_DECAY] * value;                                                       \
    if (moment_count(rule) == 2) {                                                              \
      *first += header[STATE_REST1] * (slope - *first);                                         \
      *second = header[STATE_BETA2] * *second + header[STATE_REST2] * slope * slope;            \
      slope = *first / (root(*second) * header[STATE_CORRECTION] + header[STATE_EPSILON]);      \
    } else if (moment_count(rule) == 1) {                                                       \
      *first = header[STATE_BETA1] * *first + slope;                                            \
      slope = rule == RULE_NESTEROV ? slope + header[STATE_BETA1] * *first : *first;            \
    }                                                                                           \
    return header[STATE_SHRINK] * value - header[STATE_RATE] * slope;                           \
  }
DEFINE_UPDATED(updated_float, float, sqrtf)
DEFINE_UPDATED(updated_double, double, sqrt)
#undef DEFINE_UPDATED

// NaN if the norm is.
SHARED_FUNCTION double clip_factor(double squares, double limit) {
  double factor = limit / (sqrt(squares) + 1e-6);
  return factor > 1 ? 1 : factor;
}
