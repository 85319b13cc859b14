// tril, triu and cross.
#include "core/ops/matrices.h"

#include "binding/arguments.h"
#include "binding/module.h"
#include "binding/overloads.h"
#include "binding/tape.h"
#include "binding/tensor.h"

enum { LOWER, UPPER };

static int triangle(lua_State *L) {
  Match match = check_arguments(L, "tTn", "([result,] tensor [, diagonal])");
  int64_t diagonal = match.at[2] ? check_integer(L, match.at[2], "the diagonal") : 0;
  const Tensor *source = check_tensor(L, match.at[1]);
  int entry =
      TAPE_BEFORE(L, source, callee_of(L)->key, match.at[0], {match.at[1]}, {(double)diagonal});
  Tensor *result = push_result(L, match.at[0]);
  RUN(L, tensor_triangle(result, source, diagonal, call_variant(L) == UPPER));
  if (entry) tape_after(L, entry, -1, 0);
  return 1;
}

static int cross(lua_State *L) {
  Match match = check_arguments(L, "tTTn", "([result,] a, b [, dimension])");
  const Tensor *a = check_tensor(L, match.at[1]), *b = check_tensor(L, match.at[2]);
  int dimension = match.at[3] ? check_dimension(L, match.at[3], a->shape.rank) : -1;
  int entry = TAPE_BEFORE(L, a, "cross", match.at[0], {match.at[1], match.at[2]}, {dimension + 1});
  Tensor *result = push_result(L, match.at[0]);
  RUN(L, tensor_cross(result, a, b, dimension));
  if (entry) tape_after(L, entry, -1, 0);
  return 1;
}

void open_matrices(lua_State *L) {
  define_both(L,
              (const Function[]){
                  {"tril", triangle, LOWER}, {"triu", triangle, UPPER}, {"cross", cross}, {NULL}});
}
