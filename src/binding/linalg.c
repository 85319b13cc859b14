// The factorizations under gpu.linalg. lua/gpu/linalg/ checks their arguments.
#include "core/ops/linalg.h"

#include "binding/module.h"
#include "binding/tensor.h"

static int cholesky(lua_State *L) {
  const Tensor *a = check_tensor(L, 1);
  Tensor *l = push_result(L, 0);
  RUN(L, tensor_cholesky(l, a));
  return 1;
}

static int lu(lua_State *L) {
  const Tensor *a = check_tensor(L, 1);
  Tensor *factors = push_result(L, 0), *pivots = push_result(L, 0);
  RUN(L, tensor_lu(factors, pivots, a));
  return 2;
}

enum { ORDER, DETERMINANT };

// (lu, pivots)
static int lu_result(lua_State *L) {
  const Tensor *factors = check_tensor(L, 1), *pivots = check_tensor(L, 2);
  Tensor *result = push_result(L, 0);
  RUN(L, (call_variant(L) == ORDER ? tensor_lu_order : tensor_lu_determinant)(result, factors,
                                                                              pivots));
  return 1;
}

// (a, b, which triangles)
static int substitute(lua_State *L) {
  static const char *const names[] = {"lower", "upper",         "unchecked upper",
                                      "lu",    "transposed lu", NULL};
  static const struct {
    int count;
    TriangleForm forms[2];
  } choices[] = {{1, {{.checked = true}}},
                 {1, {{.upper = true, .checked = true}}},
                 {1, {{.upper = true}}},
                 {2, {{.unit = true}, {.upper = true}}},
                 {2, {{0}, {.upper = true, .unit = true}}}};
  const Tensor *a = check_tensor(L, 1), *b = check_tensor(L, 2);
  int which = luaL_checkoption(L, 3, NULL, names);
  Tensor *x = push_result(L, 0);
  RUN(L, tensor_substitute(x, a, choices[which].forms, choices[which].count, b));
  return 1;
}

// (a [, b])
static int qr(lua_State *L) {
  const Tensor *a = check_tensor(L, 1), *b = test_tensor(L, 2);
  Tensor *q = push_result(L, 0), *r = push_result(L, 0);
  RUN(L, tensor_qr(q, r, a, b));
  return 2;
}

// The third result says whether cuSOLVER did it.
static int eigh(lua_State *L) {
  const Tensor *a = check_tensor(L, 1);
  Tensor *values = push_result(L, 0), *vt = push_result(L, 0);
  bool by_library = false;
  RUN(L, tensor_eigh(values, vt, a, &by_library));
  lua_pushboolean(L, by_library);
  return 3;
}

// Returns nothing where the device declines.
static int svd(lua_State *L) {
  const Tensor *a = check_tensor(L, 1);
  Tensor *u = push_result(L, 0), *values = push_result(L, 0), *vt = push_result(L, 0);
  Status status = STATUS_OK;
  RUN(L, (status = tensor_svd(u, values, vt, a)) == STATUS_DECLINED ? STATUS_OK : status);
  return status == STATUS_OK ? 3 : 0;
}

void open_linalg(lua_State *L) {
  define_internals(L, (const Function[]){{"cholesky", cholesky},
                                         {"lu", lu},
                                         {"luOrder", lu_result, ORDER},
                                         {"luDeterminant", lu_result, DETERMINANT},
                                         {"substitute", substitute},
                                         {"qr", qr},
                                         {"eigh", eigh},
                                         {"svd", svd},
                                         {NULL}});
}
