#include "core/plans/batched_copy.h"
#include "cpu/operations.h"

static void copy_piece(Dtype dtype, const Piece *piece) {
  size_t size = dtype_size(dtype);
  if (piece->columns == 1) {
    convert_elements(dtype, piece->to, piece->to_row_stride, dtype, piece->from,
                     piece->from_row_stride, piece->rows);
    return;
  }
  for (size_t row = 0; row < piece->rows; row++)
    convert_elements(dtype, (char *)piece->to + row * piece->to_row_stride * size, 1, dtype,
                     (const char *)piece->from + row * piece->from_row_stride * size,
                     piece->from_column_stride, piece->columns);
}

static Status batched_copy(const Launch *launch, const void *untyped) {
  (void)launch;
  const BatchedCopyPlan *plan = untyped;
  // Backwards, so that a batch that depends on its order fails here as it would on a GPU.
  for (int i = plan->count - 1; i >= 0; i--) copy_piece(plan->dtype, &plan->pieces[i]);
  return STATUS_OK;
}

const Operation cpu_batched_copy = {batched_copy};
