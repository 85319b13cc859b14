// Batched copies on the CPU.
#include "core/plans/batched_copy.h"
#include "cpu/convert.h"
#include "cpu/operations.h"
#include "cpu/parallel.h"

static void copy_pieces(const void *context, int64_t first, int64_t end) {
  const BatchedCopyPlan *plan = context;
  // Backwards, so that a batch that depends on its order fails here as it would on a GPU.
  for (const Piece *piece = plan->pieces + end; piece-- > plan->pieces + first;)
    convert_block((Block){plan->dtype, piece->to, piece->to_row_stride, 1},
                  (Block){plan->dtype, (void *)piece->from, piece->from_row_stride,
                          piece->from_column_stride},
                  piece->rows, piece->columns);
}

static Status batched_copy(const Launch *launch, const void *untyped) {
  (void)launch;
  const BatchedCopyPlan *plan = untyped;
  double elements = 0;
  for (int i = 0; i < plan->count; i++)
    elements += (double)plan->pieces[i].rows * plan->pieces[i].columns;
  parallel_for(plan->count, elements * (double)dtype_size(plan->dtype), copy_pieces, plan);
  return STATUS_OK;
}

const Operation cpu_batched_copy = {batched_copy};
