// Rules by which a kernel takes over an elementwise step beside it. core/graph/folding.c finds the
// pairs, and asks the backend whether the new plan pays.
#pragma once

#include "core/graph/sequence.h"
#include "core/plans/channel_norm.h"
#include "core/plans/matmul.h"
#include "core/plans/row_norm.h"

// The second step reads a block that the first wrote last. They can run side by side but for that
// block: neither writes another that the other uses.
typedef struct {
  const Sequence *sequence;
  const Step *first, *second;
  int link;
  bool is_seen; // some other step, or the user, may read what the first wrote there
} Pair;

typedef struct {
  const Operation *operation;
  size_t plan_size;
  union {
    MatmulPlan matmul;
    RowNormPlan row_norm;
    ChannelNormPlan channel_norm;
  } plan;
} Folded;

// Each returns false for a pair that it does not know.
bool fold_into_matmul(const Pair *pair, Folded *folded);
bool fold_into_row_norm(const Pair *pair, Folded *folded);
bool fold_into_channel_norm(const Pair *pair, Folded *folded);

// The step's walk, if it is elementwise and all its tensors are `count` packed elements; or NULL.
const Walk *packed_walk(const Sequence *sequence, const Step *step, int64_t count);
// Whether the step is such a map, with a scale of 1, of which `data` is the first input, or the
// second of a sum or a product. `other` is then the remaining tensor, if any, which is not in the
// link.
bool maps_packed(const Pair *pair, const void *data, Dtype dtype, int64_t count, void **other);
