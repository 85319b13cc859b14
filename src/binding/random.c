// Filling tensors with random numbers, and the generators behind them.
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "binding/arguments.h"
#include "binding/module.h"
#include "binding/placement.h"
#include "binding/subscript.h"
#include "binding/tape.h"
#include "binding/tensor.h"
#include "core/ops/generate.h"
#include "core/runtime/task.h"

// The tensor to fill; NULL where, as in Torch7, one number is asked for: `gpu.uniform(-1, 1)`.
static Tensor *optional_target(lua_State *L) {
  return called_as_method(L) ? check_tensor(L, 1) : test_tensor(L, 1);
}

// It comes from the selected device, whose state is the one that a checkpoint keeps.
static int push_sample(lua_State *L, Distribution distribution, Scalar p, Scalar q) {
  check_status(L, check_not_recording(session_of(L), "drawing a Lua number"));
  bool whole = distribution == GENERATE_INTEGER || distribution == GENERATE_BERNOULLI ||
               distribution == GENERATE_GEOMETRIC;
  Placement placement = {.dtype = whole ? DTYPE_INT64 : DTYPE_FLOAT64};
  Tensor *single = push_placed(L, &placement, &(Shape){1, {1}});
  RUN(L, tensor_generate(single, distribution, p, q));
  return push_element(L, single);
}

static int fill_from(lua_State *L, Tensor *target, Distribution distribution, Scalar p, Scalar q) {
  if (!target) return push_sample(L, distribution, p, q);
  int entry = TAPE_BEFORE(L, target, .target = 1);
  RUN(L, tensor_generate(target, distribution, p, q));
  if (entry) tape_after(L, entry, 1, 0);
  lua_settop(L, 1);
  return 1;
}

static int sample(lua_State *L) {
  // Torch7's defaults; NaN where there is none.
  static const struct {
    int count;
    double defaults[2];
  } parameters[] = {[GENERATE_UNIFORM] = {2, {0, 1}},    [GENERATE_NORMAL] = {2, {0, 1}},
                    [GENERATE_LOG_NORMAL] = {2, {1, 2}}, [GENERATE_BERNOULLI] = {1, {0.5}},
                    [GENERATE_EXPONENTIAL] = {1, {1}},   [GENERATE_CAUCHY] = {2, {0, 1}},
                    [GENERATE_GEOMETRIC] = {1, {NAN}}};
  Distribution distribution = call_variant(L);
  Tensor *target = optional_target(L);
  int first = target ? 2 : 1;
  check_no_more(L, first - 1 + parameters[distribution].count);
  Scalar given[2];
  for (int i = 0; i < 2; i++) {
    double fallback = parameters[distribution].defaults[i];
    given[i] = lua_isnoneornil(L, first + i) && !isnan(fallback)
                   ? scalar_from_real(fallback)
                   : check_scalar(L, first + i, "a parameter");
  }
  return fill_from(L, target, distribution, given[0], given[1]);
}

static int bernoulli(lua_State *L) {
  Tensor *tensor = optional_target(L), *probabilities = test_tensor(L, 2);
  if (!tensor || !probabilities) return sample(L);
  check_no_more(L, 2);
  int entry = TAPE_BEFORE(L, tensor, .target = 1);
  RUN(L, tensor_bernoulli(tensor, probabilities));
  if (entry) tape_after(L, entry, 1, 0);
  lua_settop(L, 1);
  return 1;
}

// x:random(highest) counts from 1; x:random() spans what the dtype holds exactly.
static int random_integers(lua_State *L) {
  static const int bits[] = {
      [DTYPE_FLOAT32] = 24, [DTYPE_FLOAT64] = 53, [DTYPE_FLOAT16] = 11, [DTYPE_BFLOAT16] = 8,
      [DTYPE_INT64] = 63,   [DTYPE_INT32] = 31,   [DTYPE_UINT8] = 8};
  Tensor *target = optional_target(L);
  Dtype dtype = target ? target->dtype : DTYPE_FLOAT64;
  int first = target ? 2 : 1;
  check_no_more(L, first + 1);
  Scalar lowest = scalar_from_integer(0),
         highest = scalar_from_integer(INT64_MAX >> (63 - bits[dtype]));
  if (!lua_isnoneornil(L, first + 1)) {
    lowest = check_scalar(L, first, "the lower bound");
    highest = check_scalar(L, first + 1, "the upper bound");
  } else if (!lua_isnoneornil(L, first)) {
    lowest = scalar_from_integer(1);
    highest = check_scalar(L, first, "the upper bound");
  }
  double farthest = fabs(lowest.real) > fabs(highest.real) ? lowest.real : highest.real;
  if (dtype_size(dtype) == 2 && fabs(farthest) > 1 << bits[dtype])
    raise_error(L, "%s holds every whole number only up to %d, not to %s. Use a wider dtype",
                dtype_name(dtype), 1 << bits[dtype], number_text(farthest).text);
  return fill_from(L, target, GENERATE_INTEGER, lowest, highest);
}

static Session *session_to_seed(lua_State *L) {
  check_status(L, check_not_recording(session_of(L), "setting the generator"));
  return session_of(L);
}

static int manual_seed(lua_State *L) {
  int64_t seed = check_integer(L, 1, "the seed");
  check_no_more(L, 1);
  session_seed(session_to_seed(L), (uint64_t)seed);
  return 0;
}

static int fresh_seed(lua_State *L) {
  check_no_more(L, 0);
  push_integer(L, (int64_t)session_seed_unpredictably(session_to_seed(L)));
  return 1;
}

static Device *last_device(lua_State *L, int index) {
  check_no_more(L, index);
  return device_or_selected(L, index);
}

static Generator *generator_at(lua_State *L, int index) {
  return session_generator(session_of(L), last_device(L, index));
}

static int initial_seed(lua_State *L) {
  push_integer(L, (int64_t)generator_at(L, 1)->seed);
  return 1;
}

// Users keep this text in their checkpoints, so its form is fixed.
#define STATE_PREFIX "philox4x32-10 "

static Text state_text(Generator generator) {
  return format_text(STATE_PREFIX "%" PRIu64 " %" PRIu64, generator.seed, generator.draws);
}

static int get_state(lua_State *L) {
  lua_pushstring(L, state_text(*generator_at(L, 1)).text);
  return 1;
}

static int set_state(lua_State *L) {
  const char *text = check_string(L, 1, "the state");
  Generator generator = {0};
  if (strncmp(text, STATE_PREFIX, strlen(STATE_PREFIX)) == 0) {
    char *rest = NULL;
    generator.seed = strtoull(text + strlen(STATE_PREFIX), &rest, 10);
    generator.draws = strtoull(rest, NULL, 10);
  }
  if (strcmp(text, state_text(generator).text) != 0)
    raise_expected(L, 1, "the state", "one that gpu.getRNGState gave");
  Session *session = session_to_seed(L);
  session->random[last_device(L, 2)->index] = (RandomState){generator, .given = true};
  return 0;
}

void open_random(lua_State *L) {
  static const Function distributions[] = {{"uniform", sample, GENERATE_UNIFORM},
                                           {"normal", sample, GENERATE_NORMAL},
                                           {"logNormal", sample, GENERATE_LOG_NORMAL},
                                           {"exponential", sample, GENERATE_EXPONENTIAL},
                                           {"cauchy", sample, GENERATE_CAUCHY},
                                           {"geometric", sample, GENERATE_GEOMETRIC},
                                           {"bernoulli", bernoulli, GENERATE_BERNOULLI},
                                           {"random", random_integers},
                                           {NULL}};
  static const Function functions[] = {{"manualSeed", manual_seed},   {"seed", fresh_seed},
                                       {"initialSeed", initial_seed}, {"getRNGState", get_state},
                                       {"setRNGState", set_state},    {NULL}};
  define_both(L, distributions);
  define_functions(L, functions);
}
