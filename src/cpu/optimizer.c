// Optimizer steps and gradient clipping on the CPU.
#include "core/plans/optimizer.h"

#include <string.h>

#include "cpu/operations.h"
#include "cpu/parallel.h"
#include "cpu/reals.h"
#include "cpu/vectors.h"

// Threads share out one tensor's runs.
typedef struct {
  const OptimizerPlan *plan;
  const OptimizerEntry *entry;
} Args;

// A constant rule leaves a loop without branches, which can be vectorised.
#define UPDATE_RUN(updated, rule)                  \
  SIMD for (int i = 0; i < count; i++) values[i] = \
      updated(rule, header, values[i], slopes[i], first + i, second + i)

#define DEFINE_UPDATE(name, Value, updated)                                                   \
  VECTORIZED(name, (const void *context, int64_t from, int64_t to), (context, from, to)) {    \
    typedef Value Real;                                                                       \
    const Args *args = context;                                                               \
    int64_t length = args->entry->count;                                                      \
    Rule rule = args->plan->settings.rule;                                                    \
    Dtype dtype = args->plan->dtype, working = compute_dtype(dtype);                          \
    Real header[STATE_FIELDS], values[RUN_LENGTH], slopes[RUN_LENGTH],                        \
        *state = args->entry->state;                                                          \
    memcpy(header, state, sizeof header);                                                     \
    for (int64_t start = from * RUN_LENGTH; start < to * RUN_LENGTH; start += RUN_LENGTH) {   \
      int count = run_length(start, length), moments = moment_count(rule);                    \
      char *stored = (char *)args->entry->values + start * dtype_size(dtype);                 \
      const char *gradient = (const char *)args->entry->gradient + start * dtype_size(dtype); \
      Real *first = moments > 0 ? state + moment_offset(length, 0) + start : slopes;          \
      Real *second = moments > 1 ? state + moment_offset(length, 1) + start : slopes;         \
      convert_elements(working, values, 1, dtype, stored, 1, count);                          \
      convert_elements(working, slopes, 1, dtype, gradient, 1, count);                        \
      switch (rule) {                                                                         \
      case RULE_SGD: UPDATE_RUN(updated, RULE_SGD); break;                                    \
      case RULE_MOMENTUM: UPDATE_RUN(updated, RULE_MOMENTUM); break;                          \
      case RULE_NESTEROV: UPDATE_RUN(updated, RULE_NESTEROV); break;                          \
      default: UPDATE_RUN(updated, RULE_ADAM);                                                \
      }                                                                                       \
      convert_elements(dtype, stored, 1, working, values, 1, count);                          \
    }                                                                                         \
  }
DEFINE_UPDATE(update_floats, float, updated_float)
DEFINE_UPDATE(update_doubles, double, updated_double)

static void update(const OptimizerPlan *plan, const OptimizerEntry *entry) {
  Dtype dtype = compute_dtype(plan->dtype);
  double header[STATE_FIELDS];
  begin_step(&plan->settings, *plan->scalar, load_real(dtype, entry->state, STATE_STEPS), header);
  store_reals(header, dtype, entry->state, 0, STATE_FIELDS);
  parallel_for((entry->count - 1) / RUN_LENGTH + 1, 16.0 * (double)entry->count,
               dtype == DTYPE_FLOAT64 ? update_doubles : update_floats, &(Args){plan, entry});
}

static void add_squares(const OptimizerPlan *plan, const OptimizerEntry *entry) {
  for (int64_t start = 0; start < entry->count; start += RUN_LENGTH) {
    double values[RUN_LENGTH];
    int count = run_length(start, entry->count);
    load_reals(values, plan->dtype, entry->values, start, count);
    SIMD for (int i = 0; i < count; i++) values[i] *= values[i];
    *plan->scalar += sum_of_reals(values, count);
  }
}

static void clip(const OptimizerPlan *plan, const OptimizerEntry *entry) {
  double factor = clip_factor(*plan->scalar, plan->settings.limit);
  for (int64_t start = 0; factor != 1 && start < entry->count; start += RUN_LENGTH) {
    double values[RUN_LENGTH];
    int count = run_length(start, entry->count);
    load_reals(values, plan->dtype, entry->values, start, count);
    SIMD for (int i = 0; i < count; i++) values[i] *= factor;
    store_reals(values, plan->dtype, entry->values, start, count);
  }
}

static Status optimize(const Launch *launch, const void *untyped) {
  (void)launch;
  const OptimizerPlan *plan = untyped;
  Rule rule = plan->settings.rule;
  for (int i = 0; i < plan->count; i++)
    (is_update(rule) ? update : rule == RULE_SQUARES ? add_squares : clip)(plan, &plan->entries[i]);
  return STATUS_OK;
}

const Operation cpu_optimizer = {optimize};
