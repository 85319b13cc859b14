// Several small copies in one launch.
#pragma once

#include "core/plans/batched_copy.h"
#include "core/tensor/tensor.h"

// Starts with `plan.count` at 0. The rest needs no initial value.
typedef struct {
  Place *place;
  Access accesses[2 * MOST_PIECES];
  BatchedCopyPlan plan;
} CopyBatch;

// Takes the copy, unless it is full, or the copy is unlike the others or better made on its own.
// The caller knows that no target shares an element with another tensor of the batch.
bool copy_batch_add(CopyBatch *batch, const Tensor *to, const Tensor *from);
// Leaves it empty.
Status copy_batch_submit(CopyBatch *batch);

typedef struct {
  const Tensor *to, *from;
} Copy;

// Makes the first of the copies, and as many of those after it as can go in the same launch.
Status tensor_copy_some(const Copy *copies, int count, int *made);
