// Indexing: index, gather, scatter and their variants, and the functions of masks.
#include "core/ops/index.h"

#include "binding/arguments.h"
#include "binding/module.h"
#include "binding/overloads.h"
#include "binding/tape.h"
#include "binding/tensor.h"
#include "core/ops/mask.h"
#include "core/ops/slices.h"

// A variant is an IndexOp, and this if the indices name whole slices.
enum { SLICES = 8 };

static IndexCall read_call(lua_State *L, const Tensor *indexed, int dimension_index) {
  return (IndexCall){call_variant(L) & ~SLICES, call_variant(L) & SLICES,
                     check_dimension(L, dimension_index, indexed->shape.rank),
                     check_tensor(L, dimension_index + 1)};
}

static int gather(lua_State *L) {
  Match match = check_arguments(L, "tTNT", "([result,] tensor, dimension, indices)");
  const Tensor *source = check_tensor(L, match.at[1]);
  IndexCall call = read_call(L, source, match.at[2]);
  call.source = source;
  int entry = TAPE_BEFORE(L, source, call.slices ? "index" : "gather", match.at[0],
                          {match.at[1], match.at[3]}, {call.dimension + 1});
  Tensor *result = push_result(L, match.at[0]);
  RUN(L, call.slices ? tensor_index_slices(result, &call) : tensor_index(result, &call));
  if (entry) tape_after(L, entry, -1, 0);
  return 1;
}

static int scatter(lua_State *L) {
  switch (call_variant(L)) {
  case INDEX_SCATTER:
    check_arguments(L, "TNTV", "(tensor, dimension, indices, tensor or number)");
    break;
  case INDEX_FILL | SLICES:
    check_arguments(L, test_tensor(L, 4) && tensor_count(test_tensor(L, 4)) == 1 ? "TNTT" : "TNTN",
                    "(tensor, dimension, indices, number)");
    break;
  default: check_arguments(L, "TNTT", "(tensor, dimension, indices, source)");
  }
  IndexCall call = read_call(L, check_tensor(L, 1), 2);
  call.source = test_tensor(L, 4);
  if (!call.source) {
    call.op = INDEX_FILL;
    call.value = check_scalar(L, 4, "the value");
  } else if (call.op == INDEX_FILL) {
    call.op = INDEX_SCATTER;
    if (dtype_is_float(check_tensor(L, 1)->dtype))
      call.source = convert_argument(L, 4, check_tensor(L, 1)->dtype);
  }
  static const char *const rules[][2] = {{"scatter", "indexCopy"}, {"scatterAdd", "indexAdd"}};
  int entry = TAPE_BEFORE(L, call.index, rules[call.op == INDEX_ADD][call.slices], 1, {1, 3, 4},
                          {call.dimension + 1});
  Tensor *target = push_result(L, 1);
  RUN(L, call.slices ? tensor_index_slices(target, &call) : tensor_index(target, &call));
  if (entry) tape_after(L, entry, 1, 0);
  return 1;
}

static int masked_select(lua_State *L) {
  Match match = check_arguments(L, "tTT", "([result,] tensor, mask)");
  const Tensor *source = check_tensor(L, match.at[1]), *mask = check_tensor(L, match.at[2]);
  int entry = TAPE_BEFORE(L, source, "maskedSelect", match.at[0], {match.at[1], match.at[2]});
  Tensor *result = push_result(L, match.at[0]);
  RUN(L, tensor_masked_select(result, source, mask));
  if (entry) tape_after(L, entry, -1, 0);
  return 1;
}

static int masked_copy(lua_State *L) {
  check_arguments(L, "TTT", "(tensor, mask, source)");
  const Tensor *mask = check_tensor(L, 2), *source = check_tensor(L, 3);
  int entry = TAPE_BEFORE(L, source, "maskedCopy", 1, {1, 2, 3});
  const Tensor *target = push_result(L, 1);
  RUN(L, tensor_masked_copy(target, mask, source));
  if (entry) tape_after(L, entry, 1, 0);
  return 1;
}

static int nonzero(lua_State *L) {
  Match match = check_arguments(L, "tT", "([result,] tensor)");
  const Tensor *source = check_tensor(L, match.at[1]);
  Tensor *result = push_result(L, match.at[0]);
  RUN(L, tensor_nonzero(result, source));
  return 1;
}

void open_index(lua_State *L) {
  static const Function functions[] = {{"index", gather, INDEX_GATHER | SLICES},
                                       {"indexFill", scatter, INDEX_FILL | SLICES},
                                       {"indexCopy", scatter, INDEX_SCATTER | SLICES},
                                       {"indexAdd", scatter, INDEX_ADD | SLICES},
                                       {"gather", gather, INDEX_GATHER},
                                       {"scatter", scatter, INDEX_SCATTER},
                                       {"scatterAdd", scatter, INDEX_ADD},
                                       {"maskedSelect", masked_select},
                                       {"maskedCopy", masked_copy},
                                       {"nonzero", nonzero},
                                       {NULL}};
  define_both(L, functions);
}
