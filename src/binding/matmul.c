// The matrix product in all its spellings.
#include "core/ops/matmul.h"

#include <string.h>

#include "binding/arguments.h"
#include "binding/map.h"
#include "binding/module.h"
#include "binding/overloads.h"
#include "binding/subscript.h"
#include "binding/tape.h"
#include "binding/tensor.h"
#include "core/tensor/copy.h"
#include "core/tensor/view.h"

// Places on the stack; 0 for none.
typedef struct {
  int result, a, b, addend;
  int alpha, beta; // only where they are tensors
} Places;

// Under autocast, converts the operands where they are on the stack. A caller's result sets the
// dtype.
static void cast_operands(lua_State *L, const Tensor *any, Places places) {
  if (!autograd_of(any)->casts) return;
  Dtype dtype = places.result ? check_tensor(L, places.result)->dtype : autograd_of(any)->autocast;
  const int operands[] = {places.a, places.b, places.addend};
  for (int i = 0; i < 3 && dtype_is_float(dtype) && dtype != DTYPE_FLOAT64; i++) {
    Dtype own = operands[i] ? check_tensor(L, operands[i])->dtype : dtype;
    if (own != dtype && dtype_is_float(own) && own != DTYPE_FLOAT64)
      convert_argument(L, operands[i], dtype);
  }
}

static bool lies_transposed(const Tensor *tensor) {
  int last = tensor->shape.rank - 1;
  return last > 0 && tensor->stride[last - 1] < tensor->stride[last];
}

static int record_product(lua_State *L, const char *rule, Places places, const Product *product) {
  const Tensor *a = check_tensor(L, places.a), *b = check_tensor(L, places.b);
  return tape_before(L,
                     &(TapeCall){rule,
                                 places.result,
                                 {places.a, places.b, product->beta != 0 ? places.addend : 0},
                                 {product->alpha, product->beta, product->precision, a->shape.rank,
                                  b->shape.rank, lies_transposed(a) + 2 * lies_transposed(b)}});
}

static int push_plain_product(lua_State *L, const char *rule, Places places,
                              const Product *product) {
  int entry = autograd_of(product->a)->recording ? record_product(L, rule, places, product) : 0;
  Tensor *result = push_result(L, places.result);
  RUN(L, tensor_matmul(result, product));
  if (entry) tape_after(L, entry, -1, 0);
  return 1;
}

// Scales the tensor on top of the stack. A factor of 0 leaves no infinity or NaN, as in a product.
static void scale_top(lua_State *L, int factor, double number) {
  int x = lua_gettop(L);
  if (factor) {
    lua_pushvalue(L, x);
    call_function(L, "isfinite", 1);
    lua_pushvalue(L, factor);
    lua_pushnumber(L, 0);
    call_function(L, "ne", 2);
    call_function(L, "cmax", 2);
    lua_insert(L, x);
    lua_pushnumber(L, 0);
    call_function(L, "where", 3);
    lua_pushvalue(L, factor);
  } else {
    lua_pushnumber(L, number);
  }
  call_function(L, "mul", 2);
}

// With tensors for alpha or beta, which have gradients too, the product is scaled afterwards.
static int push_scaled_product(lua_State *L, const char *rule, Places places,
                               const Product *product) {
  Dtype dtype = product->widens ? DTYPE_FLOAT32 : product->a->dtype;
  RUN(L,
      tensor_matmul_check(places.result ? check_tensor(L, places.result) : &(Tensor){0}, product));
  Product plain = {product->a, product->b, .alpha = places.alpha ? 1 : product->alpha,
                   .precision = product->precision, .widens = dtype_size(product->a->dtype) == 2};
  push_plain_product(L, rule, (Places){0, places.a, places.b}, &plain);
  if (places.alpha) scale_top(L, places.alpha, 1);
  if (product->beta != 0) {
    lua_pushvalue(L, places.addend);
    convert_argument(L, lua_gettop(L), compute_dtype(dtype));
    scale_top(L, places.beta, product->beta);
    lua_pushvalue(L, -2);
    call_method(L, "expandAs", 2);
    call_function(L, "add", 2);
  }
  convert_argument(L, lua_gettop(L), dtype);
  if (!places.result) return 1;
  lua_pushvalue(L, places.result);
  lua_insert(L, -2);
  lua_pushnumber(L, 1);
  call_function(L, "mul", 3);
  return 1;
}

static int push_product(lua_State *L, const char *rule, Places places, const Product *product) {
  return (places.alpha || places.beta ? push_scaled_product : push_plain_product)(L, rule, places,
                                                                                  product);
}

// Returns alpha or beta; or 1 for a tensor, whose place it notes.
static double check_factor(lua_State *L, int index, const char *what, int *place) {
  const Tensor *tensor = test_tensor(L, index);
  if (!tensor) return check_number(L, index, what);
  if (tensor_count(tensor) != 1)
    raise_error(L, "%s must be a number or a tensor of one element, not %s", what,
                tensor_text(tensor).text);
  *place = index;
  return 1;
}

static bool inner_sizes_agree(const Shape *a, const Shape *b) {
  return a->rank > 0 && b->rank > 0 &&
         a->size[a->rank - 1] == b->size[b->rank > 1 ? b->rank - 2 : 0];
}

// A tensor of one element scales, like a number, where the two are no product.
static int times(lua_State *L) {
  const Tensor *a = test_tensor(L, 1), *b = test_tensor(L, 2);
  if (!a || !b) {
    MapInput number = {.number = check_scalar(L, a ? 2 : 1, "the other factor")};
    if (!a) lua_insert(L, 1);
    return push_operation(L, MAP_mul, (MapInput){a ? a : b}, number);
  }
  bool both_single = tensor_count(a) == 1 && tensor_count(b) == 1;
  if ((tensor_count(a) == 1 || tensor_count(b) == 1) && !a->torch7_rules &&
      (!inner_sizes_agree(&a->shape, &b->shape) || (both_single && a->dtype != b->dtype)))
    return push_operation(L, MAP_mul, (MapInput){a}, (MapInput){b});
  if (a->shape.rank == 1 && b->shape.rank == 1) return forward_to(L, "dot");
  Places places = {0, 1, 2};
  if (autograd_of(a)->casts) {
    cast_operands(L, a, places);
    a = check_tensor(L, 1);
    b = check_tensor(L, 2);
  }
  return push_product(L, "matmul", places, &(Product){a, b, .alpha = 1});
}

static Precision check_precision(lua_State *L, int index) {
  const char *name = lua_type(L, index) == LUA_TSTRING ? lua_tostring(L, index) : "";
  if (strcmp(name, "tf32") == 0) return PRECISION_TF32;
  if (strcmp(name, "full") != 0)
    raise_expected(L, index, "option 'precision'", "\"full\" or \"tf32\"");
  return PRECISION_FULL;
}

static Places check_options_of(lua_State *L, Product *product) {
  static const char *const options[] = {"out", "alpha", "beta", "precision", "dtype", NULL};
  Places places = {0, 1, 2};
  check_options(L, 3, options);
  if (push_option(L, 3, "alpha"))
    product->alpha = check_factor(L, lua_gettop(L), "option 'alpha'", &places.alpha);
  if (push_option(L, 3, "beta"))
    product->beta = check_factor(L, lua_gettop(L), "option 'beta'", &places.beta);
  if (push_option(L, 3, "precision")) product->precision = check_precision(L, -1);
  if (push_option(L, 3, "out")) {
    const Tensor *out = test_tensor(L, lua_gettop(L));
    if (!out) raise_expected(L, -1, "option 'out'", "a tensor");
    if (product->beta != 0) product->addend = out;
    places.result = places.addend = lua_gettop(L);
  } else if (product->beta != 0) {
    raise_error(L, "option 'beta' scales what is in option 'out', which is not given");
  }
  return places;
}

static bool check_widens(lua_State *L, int index, Dtype operands) {
  Dtype dtype = check_dtype(L, index, "option 'dtype'");
  if (dtype == operands) return false;
  if (dtype != DTYPE_FLOAT32 || dtype_size(operands) != 2)
    raise_error(L,
                "option 'dtype' is %s, but the operands are %s. Only float16 and bfloat16 can give "
                "another dtype, float32",
                dtype_name(dtype), dtype_name(operands));
  return true;
}

static Places check_product(lua_State *L, Product *product, bool may_cast) {
  *product = (Product){check_tensor(L, 1), .alpha = 1};
  product->b = check_tensor(L, 2);
  check_no_more(L, 3);
  lua_settop(L, 3);
  Places places = check_options_of(L, product);
  int dtype = push_option(L, 3, "dtype") ? lua_gettop(L) : 0;
  if (may_cast && autograd_of(product->a)->casts) {
    cast_operands(L, product->a, (Places){dtype ? 0 : places.result, 1, 2});
    product->a = check_tensor(L, 1);
    product->b = check_tensor(L, 2);
  }
  if (product->a->dtype != DTYPE_FLOAT32) product->precision = PRECISION_FULL;
  product->widens = dtype && check_widens(L, dtype, product->a->dtype);
  return places;
}

static int matmul(lua_State *L) {
  Product product;
  Places places = check_product(L, &product, true);
  return push_product(L, "matmul", places, &product);
}

static int matmul_kernel(lua_State *L) {
  Product product;
  const char *name = NULL;
  check_product(L, &product, false);
  RUN(L, tensor_matmul_kernel(&product, &name));
  lua_pushstring(L, name);
  return 1;
}

typedef enum { MATRIX_MATRIX, MATRIX_VECTOR, OUTER, BATCHED, BATCH_SUM } Form;

// Torch7 gives each form operands of fixed ranks. Fills `a` and `b` with views to multiply.
static void check_factors(lua_State *L, const Match *match, Places places, Tensor *a, Tensor *b) {
  static const int ranks[][2] = {{2, 2}, {2, 1}, {1, 1}, {3, 3}, {3, 3}};
  Form form = call_variant(L);
  cast_operands(L, match->tensor[places.a], places);
  *a = *check_tensor(L, places.a);
  *b = *check_tensor(L, places.b);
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

static const char *rule_of_form(lua_State *L) {
  return call_variant(L) == OUTER ? "ger" : "matmul";
}

static int multiply(lua_State *L) {
  Match match = check_arguments(L, "tTT", "([result,] a, b)");
  Tensor a, b;
  Places places = {match.at[0], match.at[1], match.at[2]};
  check_factors(L, &match, places, &a, &b);
  return push_product(L, rule_of_form(L), places, &(Product){&a, &b, .alpha = 1});
}

static int add_product(lua_State *L) {
  enum { RESULT, BETA, ADDEND, ALPHA, A, B };
  Match match;
  bool is_method = called_as_method(L);
  // Tensors can be told from the addend only where all three are given.
  if (!match_arguments(L, is_method ? "TntnTT" : "tnTnTT", &match) &&
      !match_arguments(L, is_method ? "TVTVTT" : "tVTVTT", &match))
    raise_overload(L, is_method ? "(result, [beta,] [addend,] [alpha,] a, b)"
                                : "([result,] [beta,] addend, [alpha,] a, b)");
  if (!match.at[ADDEND] && !match.at[ALPHA]) { // in x:addmm(2, a, b), the number is alpha
    match.at[ALPHA] = match.at[BETA];
    match.at[BETA] = 0;
  }
  Tensor a, b;
  Places places = {match.at[RESULT], match.at[A], match.at[B],
                   match.at[ADDEND] ? match.at[ADDEND] : 1};
  check_factors(L, &match, places, &a, &b);
  if (call_variant(L) == BATCH_SUM) join_batch(L, &a, &b);
  Product product = {&a, &b, check_tensor(L, places.addend), .alpha = 1, .beta = 1};
  if (match.at[ALPHA]) product.alpha = check_factor(L, match.at[ALPHA], "alpha", &places.alpha);
  if (match.at[BETA]) product.beta = check_factor(L, match.at[BETA], "beta", &places.beta);
  return push_product(L, rule_of_form(L), places, &product);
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
