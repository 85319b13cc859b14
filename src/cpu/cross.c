// Cross products on the CPU.
#include "core/plans/cross.h"

#include "cpu/convert.h"
#include "cpu/operations.h"
#include "cpu/parallel.h"
#include "cpu/rows.h"
#include "cpu/vectors.h"

enum { CHUNK = 256 };

typedef union {
  double real[CHUNK];
  int64_t integer[CHUNK];
} Component;

VECTORIZED(cross_chunk, (const CrossPlan *plan, const Row *row, int64_t start, int count),
           (plan, row, start, count)) {
  const Walk *walk = &plan->lines.starts;
  bool is_real = dtype_is_float(plan->dtype);
  Dtype wide = is_real ? DTYPE_FLOAT64 : DTYPE_INT64;
  char *first[LINE_OPERANDS][3];
  int64_t stride[LINE_OPERANDS];
  Component x[LINE_OPERANDS][3];
  for (int i = 0; i < LINE_OPERANDS; i++) {
    stride[i] = walk->stride[i][walk->rank - 1];
    for (int k = 0; k < 3; k++) {
      int64_t offset = row->offset[i] + start * stride[i] + k * plan->lines.step[i];
      first[i][k] = (char *)walk->data[i] + offset * dtype_size(plan->dtype);
      if (i != LINE_RESULT)
        convert_elements(wide, &x[i][k], 1, plan->dtype, first[i][k], stride[i], count);
    }
  }
  for (int k = 0; k < 3; k++) {
    const Component *a = &x[LINE_INPUT][(k + 1) % 3], *b = &x[LINE_EXTRA][(k + 2) % 3],
                    *c = &x[LINE_INPUT][(k + 2) % 3], *d = &x[LINE_EXTRA][(k + 1) % 3];
    Component *out = &x[LINE_RESULT][k];
    if (is_real)
      SIMD for (int n = 0; n < count; n++) out->real[n] =
          cross_reals(a->real[n], b->real[n], c->real[n], d->real[n]);
    else
      for (int n = 0; n < count; n++)
        out->integer[n] =
            cross_integers(a->integer[n], b->integer[n], c->integer[n], d->integer[n]);
    convert_elements(plan->dtype, first[LINE_RESULT][k], stride[LINE_RESULT], wide, out, 1, count);
  }
}

static int64_t chunks_per_row(const Walk *walk) {
  return (walk->size[walk->rank - 1] + CHUNK - 1) / CHUNK;
}

static void cross_chunks(const void *context, int64_t first, int64_t end) {
  const CrossPlan *plan = context;
  const Walk *walk = &plan->lines.starts;
  for (int64_t chunk = first; chunk < end; chunk++) {
    Row row = row_at(walk, chunk / chunks_per_row(walk));
    int64_t start = chunk % chunks_per_row(walk) * CHUNK;
    cross_chunk(plan, &row, start, (int)least(CHUNK, walk->size[walk->rank - 1] - start));
  }
}

static Status cross(const Launch *launch, const void *untyped) {
  (void)launch;
  const Walk *walk = &((const CrossPlan *)untyped)->lines.starts;
  parallel_for(count_rows(walk) * chunks_per_row(walk), 64 * (double)walk->count, cross_chunks,
               untyped);
  return STATUS_OK;
}

const Operation cpu_cross = {cross};
