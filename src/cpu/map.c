// Elementwise operations. Each is compiled for the four arithmetic types and contiguous chunks
// only; other dtypes and strides are converted on the way in and out.
#include <tgmath.h>

#include "core/plans/map.h"
#include "cpu/divisors.h"
#include "cpu/operations.h"
#include "cpu/rows.h"

enum { CHUNK = 512 };

typedef union {
  float float32[CHUNK];
  double float64[CHUNK];
  int32_t int32[CHUNK];
  int64_t int64[CHUNK];
} Chunk;

#define APPLY(name, expression)                                   \
  case MAP_##name:                                                \
    for (int i = 0; i < count; i++) {                             \
      __attribute__((unused)) Value a = x[i], b = y[i], c = z[i]; \
      out[i] = (Value)(expression);                               \
    }                                                             \
    break;
#define APPLY_REAL(name, signature, domain, real, integer) APPLY(name, real)
#define APPLY_INTEGER(name, signature, domain, real, integer) APPLY(name, integer)

#define DEFINE_APPLY(name, Type, CASES, field)                                  \
  static void apply_##name(const MapPlan *plan, void *const *data, int count) { \
    typedef Type Value;                                                         \
    Value *out = data[0], s = (Value)plan->scale.field;                         \
    const Value *x = data[1], *y = data[2], *z = data[3];                       \
    switch (plan->op) {                                                         \
      MAP_OPS(CASES)                                                            \
    case MAP_OP_COUNT: break;                                                   \
    }                                                                           \
  }
DEFINE_APPLY(float32, float, APPLY_REAL, real)
DEFINE_APPLY(float64, double, APPLY_REAL, real)
DEFINE_APPLY(int32, int32_t, APPLY_INTEGER, integer)
DEFINE_APPLY(int64, int64_t, APPLY_INTEGER, integer)

static void (*const apply[])(const MapPlan *, void *const *,
                             int) = {[DTYPE_FLOAT32] = apply_float32,
                                     [DTYPE_FLOAT64] = apply_float64,
                                     [DTYPE_INT32] = apply_int32,
                                     [DTYPE_INT64] = apply_int64};

static void map_chunk(const MapPlan *plan, const Row *row, int64_t start, int count,
                      Chunk *chunks) {
  const Walk *walk = &plan->walk;
  Dtype working = compute_dtype(plan->dtype);
  int last = walk->rank - 1;
  void *data[MAX_OPERANDS], *result = NULL;
  for (int i = 0; i < MAX_OPERANDS; i++) {
    data[i] = &chunks[i];
    if (!walk->data[i]) continue;
    Dtype dtype = i == 0 ? plan->result_dtype : map_input_dtype(plan, i - 1);
    int64_t stride = walk->stride[i][last];
    void *first = (char *)walk->data[i] + (row->offset[i] + start * stride) * dtype_size(dtype);
    if (dtype == working && stride == 1)
      data[i] = first;
    else if (i == 0)
      result = first;
    else
      convert_elements(working, data[i], 1, dtype, first, stride, count);
  }
  apply[working](plan, data, count);
  if (result)
    convert_elements(plan->result_dtype, result, walk->stride[0][last], working, data[0], 1, count);
}

static Status map(const Launch *launch, const void *untyped) {
  const MapPlan *plan = untyped;
  if (launch->fault && !divisors_are_sound(plan, launch->fault)) return STATUS_OK;
  const Walk *walk = &plan->walk;
  Dtype working = compute_dtype(plan->dtype);
  int64_t length = walk->size[walk->rank - 1];
  Chunk chunks[MAX_OPERANDS];
  for (int i = 1; i < MAX_OPERANDS; i++) {
    if (walk->data[i]) continue;
    scalar_store(working, &chunks[0], plan->constant[i - 1]);
    convert_elements(working, &chunks[i], 1, working, &chunks[0], 0,
                     length < CHUNK ? length : CHUNK);
  }
  Row row = {0};
  do {
    for (int64_t start = 0; start < length; start += CHUNK)
      map_chunk(plan, &row, start, length - start < CHUNK ? (int)(length - start) : CHUNK, chunks);
  } while (next_row(&row, walk));
  return STATUS_OK;
}

const Operation cpu_map = {map, .may_fault = map_may_fault};
