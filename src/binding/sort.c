// sort, and the functions that are built on it: topk, kthvalue, median, mode, unique and randperm.
#include "core/ops/sort.h"

#include <inttypes.h>

#include "binding/arguments.h"
#include "binding/module.h"
#include "binding/overloads.h"
#include "binding/placement.h"
#include "binding/second_result.h"
#include "binding/tape.h"
#include "binding/tensor.h"
#include "core/ops/generate.h"
#include "core/ops/mask.h"
#include "core/tensor/copy.h"

// Every signature here starts with these.
enum { VALUES, INDICES, SOURCE };
// Variants.
enum { BY_PLACE, BY_FREQUENCY };

// A call that keeps everything, along the dimension at `index` or with 0 the last.
static SortCall whole_sort(lua_State *L, const Match *match, int index) {
  const Shape *shape = &check_tensor(L, match->at[SOURCE])->shape;
  if (!index && shape->rank == 0) raise_error(L, "an empty tensor has no dimension to sort along");
  int dimension = index ? check_dimension(L, index, shape->rank) : shape->rank - 1;
  return (SortCall){dimension, 0, shape->size[dimension]};
}

static int push_sorted(lua_State *L, const Match *match, const SortCall *call) {
  const Tensor *source = check_tensor(L, match->at[SOURCE]);
  int values_at = match->at[VALUES], indices_at = match->at[INDICES];
  // As in Torch7, a lone result takes the values, unless its dtype suits only the indices.
  if (indices_at && !values_at &&
      (source->dtype == DTYPE_INT64 || check_tensor(L, indices_at)->dtype != DTYPE_INT64)) {
    values_at = indices_at;
    indices_at = 0;
  }
  int entry = TAPE_BEFORE(L, source, "sort", values_at, {match->at[SOURCE]}, {call->dimension + 1},
                          indices_at);
  Tensor *values = push_result(L, values_at), *indices = push_result(L, indices_at);
  RUN(L,
      (call_variant(L) == BY_FREQUENCY ? tensor_mode : tensor_sort)(values, indices, source, call));
  if (entry) tape_after(L, entry, -2, -1);
  return return_values_and_indices(L);
}

static bool flag_at(lua_State *L, int index) { return index && lua_toboolean(L, index); }

static int64_t check_k(lua_State *L, int index, int64_t lowest, const SortCall *whole) {
  int64_t k = index ? check_integer(L, index, "k") : 1;
  if (k < lowest || k > whole->kept)
    raise_error(
        L, "k is %" PRId64 "; it must be from %" PRId64 " to %" PRId64 ", the size of dimension %d",
        k, lowest, whole->kept, whole->dimension + 1);
  return k;
}

static int sort(lua_State *L) {
  Match match =
      check_arguments(L, "ttTnb", "([values, indices,] tensor [, dimension] [, descending])");
  SortCall call = whole_sort(L, &match, match.at[3]);
  call.descending = flag_at(L, match.at[4]);
  return push_sorted(L, &match, &call);
}

static int topk(lua_State *L) {
  Match match = check_arguments(
      L, "ttTnnbb", "([values, indices,] tensor [, k [, dimension]] [, largest [, sorted]])");
  SortCall call = whole_sort(L, &match, match.at[4]);
  call.kept = check_k(L, match.at[3], 0, &call);
  call.descending = flag_at(L, match.at[5]);
  return push_sorted(L, &match, &call);
}

static int kthvalue(lua_State *L) {
  Match match = check_arguments(L, "ttTNn", "([values, indices,] tensor, k [, dimension])");
  SortCall call = whole_sort(L, &match, match.at[4]);
  call.first = check_k(L, match.at[3], 1, &call) - 1;
  call.kept = 1;
  return push_sorted(L, &match, &call);
}

static int median_or_mode(lua_State *L) {
  Match match = check_arguments(L, "ttTn", "([values, indices,] tensor [, dimension])");
  SortCall call = whole_sort(L, &match, match.at[3]);
  if (call.kept == 0) raise_error(L, "dimension %d has no elements", call.dimension + 1);
  call.first = (call.kept - 1) / 2;
  call.kept = 1;
  call.nan_wins = call_variant(L) == BY_PLACE;
  return push_sorted(L, &match, &call);
}

static int unique(lua_State *L) {
  const Tensor *source = check_arguments(L, "T", "(tensor)").tensor[1];
  int entry = TAPE_BEFORE(L, source, "unique", 0, {1});
  Tensor *values = push_result(L, 0), *counts = push_result(L, 0);
  RUN(L, tensor_unique(values, counts, source));
  if (entry) tape_after(L, entry, -2, -1);
  return return_values_and_indices(L);
}

static bool holds_exactly(Dtype dtype, int64_t integer) {
  Scalar scalar = scalar_from_integer(integer);
  return dtype_is_float(dtype) ? scalar_round(scalar, dtype).real == scalar.real
                               : scalar_check(scalar, dtype) == STATUS_OK;
}

static Status copy_order(Tensor *permutation, const Tensor *keys) {
  OWNED Tensor order = {0};
  SortCall call = {.kept = tensor_count(keys)};
  if (permutation->dtype == DTYPE_INT64) return tensor_sort(NULL, permutation, keys, &call);
  TRY(tensor_sort(NULL, &order, keys, &call));
  return tensor_copy(permutation, &order);
}

// The order of random 64-bit keys, which are the same on every device and all but never tie.
static int randperm(lua_State *L) {
  Placement placement = take_placement(L, DTYPE_INT64);
  check_no_more(L, placement.first);
  int64_t count = check_count(L, placement.first, "the number of elements");
  if (count > 0 &&
      !(holds_exactly(placement.dtype, count) && holds_exactly(placement.dtype, count - 1)))
    raise_error(L, "%s cannot hold every whole number up to %" PRId64 ". Use int64",
                dtype_name(placement.dtype), count);
  Tensor *keys = push_result(L, 0), *permutation = push_placed(L, &placement, &(Shape){1, {count}});
  RUN(L, tensor_create(keys, tensor_place(permutation), DTYPE_INT64, &permutation->shape));
  // The draw has a RUN of its own, so that a second try at the sort does not repeat it.
  RUN(L, tensor_generate(keys, GENERATE_INTEGER, scalar_from_integer(INT64_MIN),
                         scalar_from_integer(INT64_MAX)));
  RUN(L, copy_order(permutation, keys));
  tensor_release(keys);
  return 1;
}

void open_sort(lua_State *L) {
  static const Function functions[] = {{"sort", sort},
                                       {"topk", topk},
                                       {"kthvalue", kthvalue},
                                       {"median", median_or_mode},
                                       {"mode", median_or_mode, BY_FREQUENCY},
                                       {"unique", unique},
                                       {"randperm", randperm},
                                       {NULL}};
  define_both(L, functions);
}
