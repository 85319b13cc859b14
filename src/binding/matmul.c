// The matrix product in all its spellings.
#include "core/ops/matmul.h"

#include <string.h>

#include "binding/arguments.h"
#include "binding/module.h"
#include "binding/overloads.h"
#include "binding/subscript.h"
#include "binding/tensor.h"
#include "core/ops/map.h"
#include "core/tensor/copy.h"
#include "core/tensor/view.h"

static int push_product(lua_State *L, int result_index, const Product *product) {
  Tensor *result = push_result(L, result_index);
  RUN(L, tensor_matmul(result, product));
  return 1;
}

static int times(lua_State *L) {
  const Tensor *a = test_tensor(L, 1), *b = test_tensor(L, 2);
  if (a && b && a->shape.rank == 1 && b->shape.rank == 1) return forward_to(L, "dot");
  if (a && b) return push_product(L, 0, &(Product){a, b, .alpha = 1});
  MapCall scaling = {MAP_mul,
                     {{a ? a : b}, {.number = check_scalar(L, a ? 2 : 1, "the other factor")}}};
  Tensor *result = push_result(L, 0);
  RUN(L, tensor_map(result, &scaling));
  return 1;
}

static Precision check_precision(lua_State *L, int index) {
  const char *name = lua_type(L, index) == LUA_TSTRING ? lua_tostring(L, index) : "";
  if (strcmp(name, "tf32") == 0) return PRECISION_TF32;
  if (strcmp(name, "full") != 0)
    raise_expected(L, index, "option 'precision'", "\"full\" or \"tf32\"");
  return PRECISION_FULL;
}

// Returns the place on the stack of `out`, or 0.
static int check_product(lua_State *L, Product *product) {
  static const char *const options[] = {"out", "alpha", "beta", "precision", NULL};
  *product = (Product){check_tensor(L, 1), .alpha = 1};
  product->b = check_tensor(L, 2);
  check_no_more(L, 3);
  lua_settop(L, 3);
  check_options(L, 3, options);
  if (push_option(L, 3, "alpha")) product->alpha = check_number(L, -1, "option 'alpha'");
  if (push_option(L, 3, "beta")) product->beta = check_number(L, -1, "option 'beta'");
  if (push_option(L, 3, "precision")) product->precision = check_precision(L, -1);
  if (product->a->dtype != DTYPE_FLOAT32) product->precision = PRECISION_FULL;
  if (push_option(L, 3, "out")) {
    const Tensor *out = test_tensor(L, lua_gettop(L));
    if (!out) raise_expected(L, -1, "option 'out'", "a tensor");
    if (product->beta != 0) product->addend = out;
    return lua_gettop(L);
  }
  if (product->beta != 0)
    raise_error(L, "option 'beta' scales what is in option 'out', which is not given");
  return 0;
}

static int matmul(lua_State *L) {
  Product product;
  int out = check_product(L, &product);
  return push_product(L, out, &product);
}

static int matmul_kernel(lua_State *L) {
  Product product;
  const char *name = NULL;
  check_product(L, &product);
  RUN(L, tensor_matmul_kernel(&product, &name));
  lua_pushstring(L, name);
  return 1;
}

typedef enum { MATRIX_MATRIX, MATRIX_VECTOR, OUTER, BATCHED, BATCH_SUM } Form;

// Torch7 gives each form operands of fixed ranks. Fills `a` and `b` with views to multiply.
static void check_factors(lua_State *L, int a_index, int b_index, Tensor *a, Tensor *b) {
  static const int ranks[][2] = {{2, 2}, {2, 1}, {1, 1}, {3, 3}, {3, 3}};
  Form form = call_variant(L);
  *a = *check_tensor(L, a_index);
  *b = *check_tensor(L, b_index);
  if (a->shape.rank != ranks[form][0] || b->shape.rank != ranks[form][1])
    raise_error(L, "needs factors of %d and %d dimensions, not %s and %s. gpu.matmul takes any",
                ranks[form][0], ranks[form][1], shape_text(&a->shape).text,
                shape_text(&b->shape).text);
  if (form == OUTER) {
    view_insert_dimension(a, 1);
    view_insert_dimension(b, 0);
  }
}

// The sum of a batch of products is one product, with the batch laid along k.
static void join_batch(lua_State *L, Tensor *a, Tensor *b) {
  const int64_t *left = a->shape.size, *right = b->shape.size;
  if (left[0] != right[0] || left[2] != right[1])
    raise_error(L, "cannot multiply %s by %s: the batch sizes and inner sizes must agree",
                shape_text(&a->shape).text, shape_text(&b->shape).text);
  Shape wide = {2, {left[1], left[0] * left[2]}}, tall = {2, {right[0] * right[1], right[2]}};
  view_transpose(a, 0, 1);
  Tensor *joined_a = push_result(L, 0), *joined_b = push_result(L, 0);
  RUN(L, tensor_conform(joined_a, a, &wide));
  RUN(L, tensor_conform(joined_b, b, &tall));
  *a = *joined_a;
  *b = *joined_b;
}

static int multiply(lua_State *L) {
  Match match = check_arguments(L, "tTT", "([result,] a, b)");
  Tensor a, b;
  check_factors(L, match.at[1], match.at[2], &a, &b);
  return push_product(L, match.at[0], &(Product){&a, &b, .alpha = 1});
}

static int add_product(lua_State *L) {
  enum { RESULT, BETA, ADDEND, ALPHA, A, B };
  Match match;
  bool is_method = called_as_method(L);
  if (!match_arguments(L, is_method ? "TntnTT" : "tnTnTT", &match))
    raise_overload(L, is_method ? "(result, [beta,] [addend,] [alpha,] a, b)"
                                : "([result,] [beta,] addend, [alpha,] a, b)");
  if (!match.at[ADDEND] && !match.at[ALPHA]) { // in x:addmm(2, a, b), the number is alpha
    match.at[ALPHA] = match.at[BETA];
    match.at[BETA] = 0;
  }
  Tensor a, b;
  check_factors(L, match.at[A], match.at[B], &a, &b);
  if (call_variant(L) == BATCH_SUM) join_batch(L, &a, &b);
  Product product = {&a, &b, check_tensor(L, match.at[ADDEND] ? match.at[ADDEND] : 1),
                     .alpha = match.at[ALPHA] ? lua_tonumber(L, match.at[ALPHA]) : 1,
                     .beta = match.at[BETA] ? lua_tonumber(L, match.at[BETA]) : 1};
  return push_product(L, match.at[RESULT], &product);
}

void open_matmul(lua_State *L) {
  static const Function forms[] = {{"mm", multiply, MATRIX_MATRIX},
                                   {"mv", multiply, MATRIX_VECTOR},
                                   {"ger", multiply, OUTER},
                                   {"bmm", multiply, BATCHED},
                                   {"addmm", add_product, MATRIX_MATRIX},
                                   {"addmv", add_product, MATRIX_VECTOR},
                                   {"addr", add_product, OUTER},
                                   {"baddbmm", add_product, BATCHED},
                                   {"addbmm", add_product, BATCH_SUM},
                                   {"matmul", matmul},
                                   {NULL}};
  define_both(L, forms);
  define_functions(L, (const Function[]){{"matmulKernel", matmul_kernel}, {NULL}});
  define_methods(L, TYPE_TENSOR, (const Function[]){{"__mul", times}, {NULL}});
}
