// The LU factorization, by halves, and solving with triangles.
#include "core/ops/linalg.h"
#include "core/ops/submatrix.h"
#include "core/runtime/task.h"
#include "core/tensor/copy.h"

static Status factor(Submatrix whole, const Tensor *pivots, int64_t first, int64_t width) {
  if (width <= PANEL_COLUMNS) {
    const Tensor *lu = whole.tensor;
    Place *place = tensor_place(lu);
    LuPlan plan = {lu->dtype, batch_of(whole), whole.rows,   whole.columns,
                   first,     width,           whole.matrix, tensor_data(pivots)};
    return SUBMIT(place, place->backend->lu, plan, writing(lu), writing(pivots));
  }
  int64_t half = first_half(width);
  Submatrix a = part_of(whole, first, first, whole.rows - first, width);
  Submatrix u = part_of(a, 0, half, half, width - half);
  TRY(factor(whole, pivots, first, half));
  TRY(submatrix_substitute(part_of(a, 0, 0, half, half), (TriangleForm){.unit = true}, u));
  TRY(submatrix_subtract_product(rest_of(a, half, half), part_of(a, half, 0, a.rows - half, half),
                                 u));
  return factor(whole, pivots, first + half, width - half);
}

Status tensor_lu(Tensor *lu, Tensor *pivots, const Tensor *a) {
  const int64_t *size = a->shape.size;
  TRY(tensor_create(pivots, tensor_place(a), DTYPE_INT32, &(Shape){2, {size[0], size[2]}}));
  TRY(clone_padded(lu, a));
  return factor(whole_of(lu), pivots, 0, size[2]);
}

static LuResultPlan plan_result(const Tensor *lu, const Tensor *pivots) {
  Submatrix part = whole_of(lu);
  return (LuResultPlan){lu->dtype, batch_of(part), part.rows, part.matrix, tensor_data(pivots)};
}

Status tensor_lu_order(Tensor *order, const Tensor *lu, const Tensor *pivots) {
  Place *place = tensor_place(lu);
  TRY(tensor_create(order, place, DTYPE_INT64, &pivots->shape));
  LuResultPlan plan = plan_result(lu, pivots);
  plan.order = tensor_data(order);
  return SUBMIT(place, place->backend->lu_result, plan, writing(order), writing(lu),
                reading(pivots));
}

Status tensor_lu_determinant(Tensor *determinant, const Tensor *lu, const Tensor *pivots) {
  Place *place = tensor_place(lu);
  Shape shape = {2, {DETERMINANT_PARTS, lu->shape.size[0]}};
  TRY(tensor_create(determinant, place, lu->dtype, &shape));
  LuResultPlan plan = plan_result(lu, pivots);
  plan.determinant = tensor_data(determinant);
  return SUBMIT(place, place->backend->lu_result, plan, writing(determinant), reading(lu),
                reading(pivots));
}

static bool is_readable_in_place(const Tensor *square) {
  int64_t n = square->shape.size[1], down = square->stride[1], across = square->stride[2];
  int64_t leading = across == 1 ? down : down == 1 ? across : 0;
  return n == 1 || (leading >= n && leading <= INT32_MAX);
}

Status tensor_substitute(Tensor *x, const Tensor *a, const TriangleForm *forms, int count,
                         const Tensor *b) {
  OWNED Tensor triangles = {0};
  tensor_assign(&triangles, a);
  if (!is_readable_in_place(a)) TRY(clone_padded(&triangles, a));
  TRY(tensor_clone(x, b));
  for (int i = 0; i < count; i++)
    TRY(submatrix_substitute(whole_of(&triangles), forms[i], whole_of(x)));
  return STATUS_OK;
}
