// tril and triu on the CPU.
#include "core/plans/triangle.h"

#include <string.h>

#include "core/base/dtype.h"
#include "cpu/convert.h"
#include "cpu/operations.h"
#include "cpu/parallel.h"
#include "cpu/rows.h"

// Copies part of a row from the source, or with `zeroes` from a 0.
static void write_stretch(const TrianglePlan *plan, const Row *row, int64_t start, int64_t end,
                          bool zeroes) {
  static const Dtype of_size[] = {
      [1] = DTYPE_UINT8, [2] = DTYPE_FLOAT16, [4] = DTYPE_INT32, [8] = DTYPE_INT64};
  const Walk *walk = &plan->walk;
  int64_t size = plan->element_size, zero = 0, stride[2];
  char *first[2];
  for (int i = TRIANGLE_RESULT; i <= TRIANGLE_SOURCE; i++) {
    stride[i] = walk->stride[i][walk->rank - 1];
    first[i] = (char *)walk->data[i] + (row->offset[i] + start * stride[i]) * size;
  }
  if (zeroes && stride[TRIANGLE_RESULT] == 1)
    memset(first[TRIANGLE_RESULT], 0, (end - start) * size);
  else
    convert_elements(of_size[size], first[TRIANGLE_RESULT], stride[TRIANGLE_RESULT], of_size[size],
                     zeroes ? (void *)&zero : first[TRIANGLE_SOURCE],
                     zeroes ? 0 : stride[TRIANGLE_SOURCE], end - start);
}

static void write_rows(const void *context, int64_t first, int64_t end) {
  const TrianglePlan *plan = context;
  const Walk *walk = &plan->walk;
  int64_t length = walk->size[walk->rank - 1],
          slope = walk->stride[TRIANGLE_DIAGONAL][walk->rank - 1];
  Row row = row_at(walk, first);
  for (int64_t index = first; index < end; index++, next_row(&row, walk)) {
    // Along a row the diagonal rises, falls or stays, so the row is one stretch kept and one not.
    int64_t room = plan->limit - row.offset[TRIANGLE_DIAGONAL];
    int64_t cut = slope > 0 ? room + 1 : slope < 0 ? -room : room < 0 ? 0 : length;
    cut = cut < 0 ? 0 : cut > length ? length : cut;
    if (cut > 0) write_stretch(plan, &row, 0, cut, slope < 0);
    if (cut < length) write_stretch(plan, &row, cut, length, slope >= 0);
  }
}

static Status triangle(const Launch *launch, const void *untyped) {
  (void)launch;
  const TrianglePlan *plan = untyped;
  parallel_for(count_rows(&plan->walk), (double)plan->walk.count * plan->element_size, write_rows,
               plan);
  return STATUS_OK;
}

const Operation cpu_triangle = {triangle};
