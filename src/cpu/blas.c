// OpenBLAS's own threads round differently for each number of them. So it is held to one while it
// works for us, on tiles that depend only on the shape.
#include "cpu/blas.h"

#include <pthread.h>

#include "cpu/convert.h"

enum { ROW_MAJOR = 101, NO_TRANSPOSE = 111, TRANSPOSE = 112 }; // as in cblas.h

#define GEMM(name, Real)                                                                     \
  static void (*name)(int order, int a_form, int b_form, int m, int n, int k, Real alpha,    \
                      const Real *a, int a_leading, const Real *b, int b_leading, Real beta, \
                      Real *c, int c_leading)
GEMM(sgemm, float);
GEMM(dgemm, double);
#define GEMV(name, Real)                                                                     \
  static void (*name)(int order, int form, int rows, int columns, Real alpha, const Real *a, \
                      int leading, const Real *x, int x_stride, Real beta, Real *y, int y_stride)
GEMV(sgemv, float);
GEMV(dgemv, double);

static int (*get_threads)(void);
static void (*set_threads)(int count);

static const Symbol symbols[] = {{"openblas_get_num_threads", &get_threads},
                                 {"openblas_set_num_threads", &set_threads},
                                 {"cblas_sgemm", &sgemm},
                                 {"cblas_dgemm", &dgemm},
                                 {"cblas_sgemv", &sgemv},
                                 {"cblas_dgemv", &dgemv},
                                 {NULL}};
static Library openblas = OPENBLAS_WITH(symbols);

// A product with one row or column, for which gemm would pack the whole matrix first.
static void gemv(const MatmulPlan *p) {
  bool is_column = p->n == 1;
  const Matrix *matrix = is_column ? &p->a : &p->b, *vector = is_column ? &p->b : &p->a;
  bool turns = matrix->transposed == is_column;
  int outputs = (int)(is_column ? p->m : p->n), inner = (int)p->k,
      x_stride = vector->transposed == is_column ? 1 : (int)vector->leading,
      y_stride = is_column ? (int)p->c.leading : 1;
  // Some versions multiply what the result held by a beta of 0, which keeps a NaN.
  const double zero = 0;
  if (p->beta == 0) convert_elements(p->dtype, p->c.data, y_stride, p->dtype, &zero, 0, outputs);
#define CALL_GEMV(function, Real)                                                       \
  function(ROW_MAJOR, turns ? TRANSPOSE : NO_TRANSPOSE, turns ? inner : outputs,        \
           turns ? outputs : inner, (Real)p->alpha, matrix->data, (int)matrix->leading, \
           vector->data, x_stride, (Real)p->beta, p->c.data, y_stride)
  if (p->dtype == DTYPE_FLOAT32)
    CALL_GEMV(sgemv, float);
  else
    CALL_GEMV(dgemv, double);
}

static void gemm(const MatmulPlan *p) {
  if ((p->m == 1 || p->n == 1) && p->k > 0) {
    gemv(p);
    return;
  }
  int a_form = p->a.transposed ? TRANSPOSE : NO_TRANSPOSE,
      b_form = p->b.transposed ? TRANSPOSE : NO_TRANSPOSE;
#define CALL(function, Real)                                                                      \
  function(ROW_MAJOR, a_form, b_form, (int)p->m, (int)p->n, (int)p->k, (Real)p->alpha, p->a.data, \
           (int)p->a.leading, p->b.data, (int)p->b.leading, (Real)p->beta, p->c.data,             \
           (int)p->c.leading)
  if (p->dtype == DTYPE_FLOAT32)
    CALL(sgemm, float);
  else
    CALL(dgemm, double);
}

Status blas_load(void) { return library_load(&openblas); }

// The setting is the whole process's, so the last user puts it back.
static void count_user(int change) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  static int users, former;
  pthread_mutex_lock(&lock);
  if (users == 0) former = get_threads();
  users += change;
  set_threads(users > 0 ? 1 : former);
  pthread_mutex_unlock(&lock);
}

typedef struct {
  Work *work;
  const void *context;
} Serial;

// OpenMP builds keep the setting for each thread.
static void work_on_one_thread(const void *context, int64_t first, int64_t end) {
  const Serial *serial = context;
  set_threads(1);
  serial->work(serial->context, first, end);
}

void blas_parallel_for(int64_t count, double cost, Work *work, const void *context) {
  count_user(1);
  parallel_for(count, cost, work_on_one_thread, &(Serial){work, context});
  count_user(-1);
}

typedef struct {
  const MatmulPlan *plan;
  int64_t rows, columns; // of a tile
  int64_t down, across;  // the tiles of one matrix
} Args;

static void multiply_tiles(const void *context, int64_t first, int64_t end) {
  const Args *args = context;
  const MatmulPlan *plan = args->plan;
  for (int64_t tile = first; tile < end; tile++) {
    int64_t nth = tile / args->across / args->down,
            row = tile / args->across % args->down * args->rows,
            column = tile % args->across * args->columns;
    MatmulPlan part = *plan;
    part.m = least(args->rows, plan->m - row), part.n = least(args->columns, plan->n - column);
    part.a = matrix_from(plan->a, plan->dtype, nth, row, 0);
    part.b = matrix_from(plan->b, plan->dtype, nth, 0, column);
    part.c = matrix_from(plan->c, plan->dtype, nth, row, column);
    gemm(&part);
  }
}

static double cost_of(const MatmulPlan *plan, int64_t rows, int64_t columns) {
  return (double)plan->k * ((double)rows * (double)columns / 2 + 4 * (double)(rows + columns));
}

// Each tile packs its operands again, so there are no more of them than it takes to share the work.
static Args cut(const MatmulPlan *plan) {
  const int64_t enough_tiles = 16, longest_side = 1024, shortest_halved = 128, multiple = 16;
  const double least_halved = 2 << 20;
  Args args = {plan, plan->m, plan->n, 1, 1};
  while (cost_of(plan, args.rows, args.columns) > least_halved) {
    int64_t *side = args.rows >= args.columns ? &args.rows : &args.columns;
    bool is_wanted = plan->batch * args.down * args.across < enough_tiles ? *side >= shortest_halved
                                                                          : *side > longest_side;
    if (!is_wanted) break;
    *side = (*side / 2 / multiple + (*side % (2 * multiple) > 0)) * multiple;
    args.down = (plan->m - 1) / args.rows + 1, args.across = (plan->n - 1) / args.columns + 1;
  }
  return args;
}

void blas_multiply(const MatmulPlan *plan) {
  const double never_threaded = 8192; // multiplications
  Args args = cut(plan);
  bool is_tiny = (double)plan->m * (double)plan->n * (double)plan->k < never_threaded;
  (is_tiny ? parallel_for : blas_parallel_for)(
      plan->batch * args.down * args.across, (double)plan->batch * cost_of(plan, plan->m, plan->n),
      multiply_tiles, &args);
}
