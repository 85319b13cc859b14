// Batch and group normalization on the CPU.
#include "core/plans/channel_norm.h"

#include <string.h>

#include "cpu/operations.h"
#include "cpu/parallel.h"
#include "cpu/reals.h"
#include "cpu/vectors.h"

// The scratch holds these for each slot: a channel, or with groups one channel of one sample.
enum { MEAN, INVERSE, WEIGHT, BIAS, SUM, SUM_OF_PRODUCTS, FIELDS };

static int64_t slot_count(const ChannelNormPlan *plan) {
  return plan->groups ? plan->samples * plan->channels : plan->channels;
}

typedef enum { ADD_VALUES, ADD_SQUARES, WRITE_OUTPUT, ADD_GRADIENTS, WRITE_GRADIENT } Pass;

typedef struct {
  const ChannelNormPlan *plan;
  double *fields[FIELDS];
  Pass pass;
} Args;

// Neighbouring elements, which lie in one slot, or with the channels last in one each.
typedef struct {
  const ChannelNormPlan *plan;
  double *const *fields;
  int64_t start, slot;
  int count;
  double x[RUN_LENGTH], repeated[FIELDS][RUN_LENGTH];
} Run;

// A field's value for each element of the run.
static const double *field_of(Run *run, int field) {
  const double *values = run->fields[field] + run->slot;
  if (run->plan->channels_last) return values;
  double value = *values;
  SIMD for (int i = 0; i < run->count; i++) run->repeated[field][i] = value;
  return run->repeated[field];
}

static void accumulate(Run *run, int field, const double *terms) {
  double *sums = run->fields[field] + run->slot;
  if (run->plan->channels_last)
    SIMD for (int i = 0; i < run->count; i++) sums[i] += terms[i];
  else
    *sums += sum_of_reals(terms, run->count);
}

static void add_squares(Run *run) {
  const double *mean = field_of(run, MEAN);
  SIMD for (int i = 0; i < run->count; i++) run->x[i] =
      (run->x[i] - mean[i]) * (run->x[i] - mean[i]);
  accumulate(run, SUM_OF_PRODUCTS, run->x);
}

// Returns the inverse deviations.
static const double *normalize(Run *run) {
  const double *mean = field_of(run, MEAN), *inverse = field_of(run, INVERSE);
  SIMD for (int i = 0; i < run->count; i++) run->x[i] = NORMALIZED(run->x[i], mean[i], inverse[i]);
  return inverse;
}

// Reads this run of a tensor that is packed like the input.
static void load_run(const Run *run, double *reals, const void *tensor) {
  load_reals(reals, run->plan->dtype, tensor, run->start, run->count);
}

static void store_run(const Run *run, const double *reals, void *tensor) {
  store_reals(reals, run->plan->dtype, tensor, run->start, run->count);
}

// Leaves the values as a tensor would hold them.
static void round_run(const Run *run, double *reals) {
  double stored[RUN_LENGTH];
  store_reals(reals, run->plan->dtype, stored, 0, run->count);
  load_reals(reals, run->plan->dtype, stored, 0, run->count);
}

static void add_addend(const Run *run, double *reals) {
  double addend[RUN_LENGTH];
  load_run(run, addend, run->plan->addend);
  SIMD for (int i = 0; i < run->count; i++) reals[i] += addend[i];
  round_run(run, reals);
}

static void write_output(Run *run) {
  normalize(run);
  const double *weight = field_of(run, WEIGHT), *bias = field_of(run, BIAS);
  SIMD for (int i = 0; i < run->count; i++) run->x[i] = run->x[i] * weight[i] + bias[i];
  if (has_folded_work(run->plan)) round_run(run, run->x);
  if (run->plan->addend) add_addend(run, run->x);
  if (run->plan->rectifies)
    SIMD for (int i = 0; i < run->count; i++) run->x[i] = run->x[i] < 0 ? 0 : run->x[i];
  store_run(run, run->x, run->plan->result);
}

static void add_gradients(Run *run) {
  const ChannelNormPlan *plan = run->plan;
  double gradient[RUN_LENGTH], rectified[RUN_LENGTH];
  load_run(run, gradient, plan->gradient);
  if (plan->addend) add_addend(run, gradient);
  if (plan->rectified) {
    load_run(run, rectified, plan->rectified);
    SIMD for (int i = 0; i < run->count; i++) gradient[i] = rectified[i] > 0 ? gradient[i] : 0;
  }
  if (plan->gradient_used) store_run(run, gradient, plan->gradient_used);
  normalize(run);
  SIMD for (int i = 0; i < run->count; i++) run->x[i] *= gradient[i];
  accumulate(run, SUM, gradient);
  accumulate(run, SUM_OF_PRODUCTS, run->x);
}

// By now the two sums have become their units' weighted means.
static void write_gradient(Run *run) {
  double gradient[RUN_LENGTH];
  load_run(run, gradient,
           run->plan->gradient_used ? run->plan->gradient_used : run->plan->gradient);
  const double *inverse = normalize(run), *weight = field_of(run, WEIGHT),
               *mean_slope = field_of(run, SUM), *mean_product = field_of(run, SUM_OF_PRODUCTS);
  SIMD for (int i = 0; i < run->count; i++) run->x[i] =
      NORM_GRADIENT(gradient[i] * weight[i], run->x[i], inverse[i], mean_slope[i], mean_product[i]);
  store_run(run, run->x, run->plan->result);
}

// Threads take whole channels, and if those are last, enough of them to fill cache lines.
static int64_t channels_together(const ChannelNormPlan *plan) {
  return plan->channels_last ? 64 : 1;
}

VECTORIZED(run_channels, (const void *context, int64_t first, int64_t end), (context, first, end)) {
  const Args *args = context;
  const ChannelNormPlan *plan = args->plan;
  Run run;
  run.plan = plan;
  run.fields = args->fields;
  first *= channels_together(plan);
  end = least(end * channels_together(plan), plan->channels);
  bool last = plan->channels_last;
  int64_t lines = last ? plan->places : plan->channels,
          length = last ? plan->channels : plan->places;
  int64_t first_line = last ? 0 : first, lines_end = last ? lines : end,
          line_start = last ? first : 0, line_end = last ? end : length;
  for (int64_t sample = 0; sample < plan->samples; sample++)
    for (int64_t line = first_line; line < lines_end; line++)
      for (int64_t at = line_start; at < line_end; at += RUN_LENGTH) {
        run.start = (sample * lines + line) * length + at;
        run.slot = (plan->groups ? sample * plan->channels : 0) + (last ? at : line);
        run.count = run_length(at, line_end);
        load_run(&run, run.x, plan->input);
        switch (args->pass) {
        case ADD_VALUES: accumulate(&run, SUM, run.x); break;
        case ADD_SQUARES: add_squares(&run); break;
        case WRITE_OUTPUT: write_output(&run); break;
        case ADD_GRADIENTS: add_gradients(&run); break;
        case WRITE_GRADIENT: write_gradient(&run); break;
        }
      }
}

static void make_pass(Args *args, Pass pass) {
  const ChannelNormPlan *plan = args->plan;
  args->pass = pass;
  parallel_for((plan->channels - 1) / channels_together(plan) + 1,
               8.0 * (double)(plan->samples * plan->channels * plan->places), run_channels, args);
}

// Gives each slot of `to` the sum of `from` over its unit, times the factor.
static void pool(const ChannelNormPlan *plan, double *to, const double *from, double factor) {
  int64_t slots = slot_count(plan), each = slots / unit_count(plan);
  for (int64_t first = 0; first < slots; first += each) {
    double sum = 0;
    for (int64_t slot = first; slot < first + each; slot++) sum += from[slot];
    for (int64_t slot = first; slot < first + each; slot++) to[slot] = sum * factor;
  }
}

static void load_statistics(const Args *args) {
  const ChannelNormPlan *plan = args->plan;
  for (int64_t slot = 0; slot < slot_count(plan); slot++) {
    double saved[NORM_STATISTICS];
    int64_t unit = unit_of(plan, slot / plan->channels, slot % plan->channels);
    load_reals(saved, compute_dtype(plan->dtype), plan->statistics, unit * NORM_STATISTICS,
               NORM_STATISTICS);
    args->fields[MEAN][slot] = saved[NORM_MEAN];
    args->fields[INVERSE][slot] = saved[NORM_INVERSE];
  }
}

static void forward(Args *args, double share) {
  const ChannelNormPlan *plan = args->plan;
  double *means = args->fields[MEAN], *squares = args->fields[SUM_OF_PRODUCTS];
  if (!plan->uses_running) {
    make_pass(args, ADD_VALUES);
    pool(plan, means, args->fields[SUM], share);
    make_pass(args, ADD_SQUARES);
    pool(plan, squares, squares, 1);
  }
  int64_t units = unit_count(plan), each = slot_count(plan) / units;
  for (int64_t unit = 0; unit < units; unit++)
    set_statistics(plan, unit, means[unit * each], squares[unit * each]);
  load_statistics(args);
  make_pass(args, WRITE_OUTPUT);
}

static void backward(Args *args, double share) {
  const ChannelNormPlan *plan = args->plan;
  int64_t slots = slot_count(plan);
  load_statistics(args);
  make_pass(args, ADD_GRADIENTS);
  for (int field = SUM; field <= SUM_OF_PRODUCTS; field++) {
    double *sums = args->fields[field];
    for (int64_t channel = 0; channel < plan->channels; channel++) {
      double total = 0;
      for (int64_t slot = channel; slot < slots; slot += plan->channels) total += sums[slot];
      store_real(total, compute_dtype(plan->dtype),
                 field == SUM ? plan->bias_gradient : plan->weight_gradient, channel);
    }
    for (int64_t slot = 0; slot < slots; slot++)
      sums[slot] = plan->uses_running ? 0 : sums[slot] * args->fields[WEIGHT][slot];
    pool(plan, sums, sums, share);
  }
  make_pass(args, WRITE_GRADIENT);
}

static Status prepare(const Device *device, const void *plan, Preparation *preparation) {
  (void)device;
  preparation->scratch_bytes = FIELDS * slot_count(plan) * sizeof(double);
  return STATUS_OK;
}

static Status channel_norm(const Launch *launch, const void *untyped) {
  const ChannelNormPlan *plan = untyped;
  Args args = {plan};
  int64_t slots = slot_count(plan);
  memset(launch->scratch, 0, launch->preparation->scratch_bytes);
  for (int field = 0; field < FIELDS; field++)
    args.fields[field] = (double *)launch->scratch + field * slots;
  Dtype dtype = compute_dtype(plan->dtype);
  for (int64_t slot = 0; slot < slots; slot += plan->channels) {
    load_reals_or(1, args.fields[WEIGHT] + slot, dtype, plan->weight, 0, plan->channels);
    load_reals_or(0, args.fields[BIAS] + slot, dtype, plan->bias, 0, plan->channels);
  }
  (plan->gradient ? backward : forward)(&args, 1 / (double)(planes_in_unit(plan) * plan->places));
  return STATUS_OK;
}

const Operation cpu_channel_norm = {channel_norm, prepare};
