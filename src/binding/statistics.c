// histc and multinomial.
#include "core/ops/statistics.h"

#include "binding/arguments.h"
#include "binding/module.h"
#include "binding/overloads.h"
#include "binding/tensor.h"

enum { RESULT, SOURCE };

static int64_t check_positive(lua_State *L, int index, const char *what) {
  int64_t count = check_integer(L, index, what);
  if (count < 1) raise_expected(L, index, what, "at least 1");
  return count;
}

static int histc(lua_State *L) {
  Match match = check_arguments(L, "tTnnn", "([result,] tensor [, bins [, min, max]])");
  int64_t bins = match.at[2] ? check_positive(L, match.at[2], "the number of bins") : 100;
  double from = match.at[3] ? lua_tonumber(L, match.at[3]) : 0,
         to = match.at[4] ? lua_tonumber(L, match.at[4]) : 0;
  const Tensor *source = check_tensor(L, match.at[SOURCE]);
  Tensor *result = push_result(L, match.at[RESULT]);
  RUN(L, tensor_histogram(result, source, bins, from, to));
  return 1;
}

static int multinomial(lua_State *L) {
  Match match = check_arguments(L, "tTNb", "([result,] weights, count [, replacement])");
  int64_t count = check_positive(L, match.at[2], "the count");
  bool replaces = match.at[3] && lua_toboolean(L, match.at[3]);
  const Tensor *weights = check_tensor(L, match.at[SOURCE]);
  Tensor *result = push_result(L, match.at[RESULT]);
  RUN(L, tensor_multinomial(result, weights, count, replaces));
  return 1;
}

void open_statistics(lua_State *L) {
  define_both(L, (const Function[]){{"histc", histc}, {"multinomial", multinomial}, {NULL}});
}
