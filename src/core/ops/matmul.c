#include "core/ops/matmul.h"

#include <inttypes.h>

#include "core/ops/map.h"
#include "core/runtime/task.h"
#include "core/tensor/copy.h"
#include "core/tensor/result.h"
#include "core/tensor/view.h"

// A product's sizes, seen as `batch` products of m×k by k×n.
typedef struct {
  int64_t batch, m, n, k;
  Shape leading; // the dimensions that make up the batch
  Shape result;
} Sizes;

static int batch_rank(const Tensor *operand) {
  return operand->shape.rank > 2 ? operand->shape.rank - 2 : 0;
}

static Status measure_batch(const Tensor *a, const Tensor *b, Sizes *sizes) {
  const Tensor *longer = batch_rank(a) >= batch_rank(b) ? a : b, *shorter = longer == a ? b : a;
  sizes->leading = longer->shape;
  sizes->leading.rank = batch_rank(longer);
  int64_t *aligned = sizes->leading.size + batch_rank(longer) - batch_rank(shorter);
  for (int d = 0; d < batch_rank(shorter); d++) {
    int64_t size = shorter->shape.size[d];
    if (aligned[d] == 1) aligned[d] = size;
    if (size != 1 && size != aligned[d])
      return INVALID("cannot multiply %s by %s: the batch sizes %" PRId64 " and %" PRId64 " differ",
                     shape_text(&a->shape).text, shape_text(&b->shape).text,
                     longer == a ? aligned[d] : size, longer == a ? size : aligned[d]);
  }
  return STATUS_OK;
}

static Status measure(const Tensor *a, const Tensor *b, Sizes *sizes) {
  TRY(check_same_kind(a, b));
  TRY(check_floating(a));
  int a_rank = a->shape.rank, b_rank = b->shape.rank;
  if (a_rank == 0 || b_rank == 0)
    return INVALID("cannot multiply %s by %s: a tensor has no dimensions",
                   shape_text(&a->shape).text, shape_text(&b->shape).text);
  sizes->m = a_rank > 1 ? a->shape.size[a_rank - 2] : 1;
  sizes->n = b_rank > 1 ? b->shape.size[b_rank - 1] : 1;
  sizes->k = a->shape.size[a_rank - 1];
  int64_t b_rows = b->shape.size[b_rank > 1 ? b_rank - 2 : 0];
  if (sizes->k != b_rows)
    return INVALID("cannot multiply %s by %s: the inner sizes %" PRId64 " and %" PRId64 " differ",
                   shape_text(&a->shape).text, shape_text(&b->shape).text, sizes->k, b_rows);
  TRY(measure_batch(a, b, sizes));

  Shape *result = &sizes->result;
  *result = sizes->leading;
  if (a_rank > 1) result->size[result->rank++] = sizes->m;
  if (b_rank > 1 || result->rank == 0) result->size[result->rank++] = sizes->n;
  TRY(shape_check(result));
  sizes->batch = sizes->leading.rank > 0 ? shape_count(&sizes->leading) : 1;
  return STATUS_OK;
}

// Describes a rows×columns or batch×rows×columns tensor as BLAS would, if its strides allow that.
static bool describe(const Tensor *stack, Matrix *matrix) {
  const int64_t *size = stack->shape.size, *stride = stack->stride;
  int rows = stack->shape.rank - 2, columns = rows + 1;
  for (int along = columns; along >= rows; along--) {
    int across = rows + columns - along;
    int64_t leading = size[across] > 1 ? stride[across] : size[along];
    if ((size[along] > 1 && stride[along] != 1) || leading < size[along]) continue;
    int64_t batch_stride = rows > 0 && size[0] > 1 ? stride[0] : 0;
    *matrix = (Matrix){tensor_data(stack), leading, batch_stride, along == rows};
    return true;
  }
  return false;
}

// Views the operand as a batch×rows×columns stack that BLAS can read.
static bool stack_operand(Tensor *operand, const Sizes *sizes, int64_t rows, int64_t columns,
                          Matrix *matrix) {
  if (operand->shape.rank == 2) return describe(operand, matrix);
  Tensor stack = *operand;
  Shape full = sizes->leading;
  full.size[full.rank++] = rows;
  full.size[full.rank++] = columns;
  if (stack.shape.rank == 1) view_reshape(&stack, &(Shape){2, {rows, columns}});
  view_expand(&stack, &full);
  if (view_reshape(&stack, &(Shape){3, {sizes->batch, rows, columns}}) && describe(&stack, matrix))
    return true;
  // A contiguous operand fails only by repeating along some of the batch: that has to be copied
  // too.
  if (tensor_is_contiguous(operand)) {
    view_reshape(operand,
                 operand->shape.rank == 1 ? &(Shape){2, {rows, columns}} : &operand->shape);
    view_expand(operand, &full);
  }
  return false;
}

static Status prepare_operand(Tensor *owned, const Tensor *given, const Sizes *sizes, int64_t rows,
                              int64_t columns, Matrix *matrix) {
  tensor_assign(owned, given);
  while (!stack_operand(owned, sizes, rows, columns, matrix)) TRY(tensor_clone(owned, owned));
  return STATUS_OK;
}

static bool describe_result(const Tensor *out, const Sizes *sizes, Matrix *matrix) {
  if (out->shape.rank == 2 && sizes->leading.rank == 0) return describe(out, matrix);
  Tensor stack = *out;
  return view_reshape(&stack, &(Shape){3, {sizes->batch, sizes->m, sizes->n}}) &&
         describe(&stack, matrix);
}

static Matrix transposed(Matrix matrix) {
  matrix.transposed = !matrix.transposed;
  return matrix;
}

static void simplify(MatmulPlan *plan) {
  if (plan->c.transposed) { // cᵀ = bᵀ·aᵀ
    MatmulPlan given = *plan;
    plan->m = given.n;
    plan->n = given.m;
    plan->a = transposed(given.b);
    plan->b = transposed(given.a);
    plan->c = transposed(given.c);
  }
  // A contiguous column is also a line that runs along k.
  if (plan->n == 1 && !plan->b.transposed && plan->b.leading == 1)
    plan->b.transposed = true, plan->b.leading = plan->k;
  // Matrices that lie one under another and share `b` are one tall matrix.
  if (plan->batch > 1 && plan->b.batch_stride == 0 && !plan->a.transposed &&
      plan->a.batch_stride == plan->m * plan->a.leading &&
      plan->c.batch_stride == plan->m * plan->c.leading) {
    plan->m *= plan->batch;
    plan->batch = 1;
    plan->a.batch_stride = plan->c.batch_stride = 0;
  }
}

static bool is_trivial(const Product *product, const Sizes *sizes) {
  return shape_count(&sizes->result) == 0 || sizes->k == 0 || product->alpha == 0;
}

// `a` and `b` receive the operands as the plan reads them. The plan's `c` is left to the caller.
static Status plan_product(const Product *product, const Sizes *sizes, Tensor *a, Tensor *b,
                           MatmulPlan *plan) {
  *plan = (MatmulPlan){product->a->dtype, product->precision, sizes->batch,   sizes->m,
                       sizes->n,          sizes->k,           product->alpha, product->beta};
  plan->widens = product->widens;
  TRY(prepare_operand(a, product->a, sizes, sizes->m, sizes->k, &plan->a));
  return prepare_operand(b, product->b, sizes, sizes->k, sizes->n, &plan->b);
}

// Whether the addend, expanded to the result's shape, is one contiguous row over and over.
static bool is_bias(const Tensor *addend, const MatmulPlan *plan) {
  int last = addend->shape.rank - 1;
  for (int d = 0; d < last; d++)
    if (addend->stride[d] != 0) return false;
  return last > 0 && addend->stride[last] == 1 && addend->shape.size[last] == plan->n &&
         !plan->c.transposed;
}

// With k = 1 there is no sum, and an elementwise operation passes over the memory once.
static bool is_elementwise(const Product *product, const Sizes *sizes) {
  return sizes->k == 1 && !product->widens && product->a->shape.rank > 1 &&
         product->b->shape.rank > 1 &&
         (product->beta == 1 || (product->beta == 0 && product->alpha == 1));
}

static Status multiply_elementwise(Tensor *out, const Product *product, const Tensor *addend) {
  Tensor a = *product->a, b = *product->b;
  view_expand(&a, &out->shape);
  view_expand(&b, &out->shape);
  if (product->beta == 0) return tensor_map(out, &(MapCall){MAP_mul, {{&a}, {&b}}, UNIT_SCALE});
  return tensor_map(
      out, &(MapCall){MAP_addcmul, {{addend}, {&a}, {&b}}, scalar_from_real(product->alpha)});
}

static Status multiply(Tensor *out, const Product *product, const Sizes *sizes,
                       const Tensor *addend) {
  OWNED Tensor a = {0};
  OWNED Tensor b = {0};
  MatmulPlan plan;
  TRY(plan_product(product, sizes, &a, &b, &plan));
  // Copying the addend in must spoil no operand, nor the addend itself should this be tried again.
  bool spoils = tensors_overlap(out, &a) || tensors_overlap(out, &b) ||
                (plan.beta != 0 && tensors_overlap(out, addend) && !tensors_coincide(out, addend));
  if (spoils || !describe_result(out, sizes, &plan.c)) {
    TRY(result_divert(out));
    describe_result(out, sizes, &plan.c);
  }
  bool has_bias = plan.beta != 0 && !plan.widens && addend->storage &&
                  !tensors_overlap(out, addend) && is_bias(addend, &plan);
  simplify(&plan);
  Place *place = tensor_place(out);
  if (has_bias) {
    plan.bias = tensor_data(addend);
    Status status = SUBMIT(place, place->backend->matmul, plan, writing(out), reading(&a),
                           reading(&b), reading(addend));
    if (status != STATUS_DECLINED) return status;
    plan.bias = NULL;
  }
  if (plan.beta != 0) TRY(tensor_copy(out, addend));
  return SUBMIT(place, place->backend->matmul, plan, writing(out), reading(&a), reading(&b));
}

static Dtype result_dtype(const Product *product) {
  return product->widens ? DTYPE_FLOAT32 : product->a->dtype;
}

// `addend` receives the product's, expanded.
static Status check(const Tensor *result, const Product *product, Sizes *sizes, Tensor *addend) {
  TRY(measure(product->a, product->b, sizes));
  *addend = product->addend ? *product->addend : (Tensor){0};
  if (!product->addend) return STATUS_OK;
  // Only the result itself is added to a widened product, and opening it checks that.
  if (!product->widens) TRY(check_same_kind(product->a, addend));
  // Growing a tensor that is added to in place would overwrite its neighbours in the storage.
  bool fits = product->addend == result ? shape_equal(&addend->shape, &sizes->result)
                                        : view_expand(addend, &sizes->result);
  // With a beta of 0 Torch7's scripts pass an empty tensor.
  if (fits || (product->beta == 0 && tensor_count(addend) == 0)) return STATUS_OK;
  return INVALID("the product is %s, and cannot be added to %s", shape_text(&sizes->result).text,
                 shape_text(&addend->shape).text);
}

Status tensor_matmul_check(const Tensor *result, const Product *product) {
  Sizes sizes;
  Tensor addend;
  return check(result, product, &sizes, &addend);
}

Status tensor_matmul(Tensor *result, const Product *product) {
  Sizes sizes;
  Tensor addend;
  TRY(check(result, product, &sizes, &addend));
  OWNED Tensor out = {0};
  TRY(result_open(&out, result, tensor_place(product->a), result_dtype(product), &sizes.result));
  TRY(is_trivial(product, &sizes)       ? tensor_scale(&out, &addend, product->beta)
      : is_elementwise(product, &sizes) ? multiply_elementwise(&out, product, &addend)
                                        : multiply(&out, product, &sizes, &addend));
  return result_close(result, &out);
}

Status tensor_matmul_kernel(const Product *product, const char **name) {
  Sizes sizes;
  TRY(measure(product->a, product->b, &sizes));
  *name = is_trivial(product, &sizes) ? "none" : "elementwise";
  if (is_trivial(product, &sizes) || is_elementwise(product, &sizes)) return STATUS_OK;
  OWNED Tensor a = {0};
  OWNED Tensor b = {0};
  MatmulPlan plan;
  TRY(plan_product(product, &sizes, &a, &b, &plan));
  plan.c = (Matrix){NULL, sizes.n, sizes.batch > 1 ? sizes.m * sizes.n : 0};
  simplify(&plan);
  Place *place = tensor_place(&a);
  Preparation preparation = {0};
  TRY(place->backend->matmul->prepare(place->device, &plan, &preparation));
  *name = preparation.kernel;
  return STATUS_OK;
}
