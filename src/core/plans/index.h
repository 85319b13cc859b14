// Reading or writing a tensor at indices along one dimension.
#pragma once

#include "core/base/dtype.h"
#include "core/plans/walk.h"

typedef enum {
  INDEX_GATHER,  // target[position] = source[index]
  INDEX_FILL,    // target[index] = value
  INDEX_SCATTER, // target[index] = source[position], and the last position wins
  INDEX_ADD,     // target[index] += source[position], in order of position, rounded once if 16-bit
  INDEX_CLAIM,   // on a GPU: int32 target[index] = the last position with that index, from 1
} IndexOp;

// The walk's operands. The last has no data: its offset is the position along the dimension.
enum { AT_TARGET, AT_SOURCE, AT_INDEX, AT_POSITION };

// The walk visits the target and the source as if every index were its own position, so the indexed
// element lies (index - 1 - position) steps further on. Nothing that is read overlaps the target.
typedef struct {
  IndexOp op;
  Dtype dtype, index_dtype;
  int64_t size;              // the largest index allowed
  int64_t length;            // the number of positions
  int64_t step[AT_POSITION]; // each operand's stride along the dimension
  uint64_t value;            // the bits of the element to fill with; otherwise 0
  // If not NULL, the indices have been sorted, and this has the position that each came from,
  // counting from 1. It is laid out as they are.
  const int64_t *origin;
  Walk walk;
  bool by_lines;  // a GPU goes through each line in order, with no sort and no search
  bool by_places; // a GPU sorts a sum's terms by where they go, which is below 2^31
  bool claimed;   // a GPU's gather leaves the target alone where the index is 0
} IndexPlan;
