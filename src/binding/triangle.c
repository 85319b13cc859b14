// tril and triu.
#include "core/ops/triangle.h"

#include "binding/arguments.h"
#include "binding/module.h"
#include "binding/overloads.h"
#include "binding/tensor.h"

enum { LOWER, UPPER };

static int triangle(lua_State *L) {
  Match match = check_arguments(L, "tTn", "([result,] tensor [, diagonal])");
  int64_t diagonal = match.at[2] ? check_integer(L, match.at[2], "the diagonal") : 0;
  const Tensor *source = check_tensor(L, match.at[1]);
  Tensor *result = push_result(L, match.at[0]);
  RUN(L, tensor_triangle(result, source, diagonal, call_variant(L) == UPPER));
  return 1;
}

void open_triangle(lua_State *L) {
  define_both(L, (const Function[]){{"tril", triangle, LOWER}, {"triu", triangle, UPPER}, {NULL}});
}
