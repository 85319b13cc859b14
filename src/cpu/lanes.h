// Folding strips into one running value for each lane, and merging those.
#pragma once

#include "cpu/bundles.h"

// Floats are folded as doubles and integers as int64. Counts and positions are integers.
typedef union {
  double real;
  int64_t integer;
} Wide;

// What one pass over the elements x, or the pairs x and y, leaves in `first` and `second`.
typedef enum {
  PASS_SUM,
  PASS_DOT,
  PASS_NONZERO,    // how many are not 0
  PASS_UNEQUAL,    // how many pairs differ
  PASS_SQUARES,    // of floats
  PASS_DISTANCE,   // the squares of the differences of floats
  PASS_DEVIATIONS, // of floats from `pivot`; and their squares
  PASS_PRODUCT,    // of floats: 0 if it fell below the normal range on the way
  PASS_LARGEST,    // NaN if there is one
  PASS_SMALLEST,
  PASS_POSITION, // of the first that is `pivot`, or NaN; not for lines alone
} Pass;

typedef struct {
  Pass pass;
  bool is_real; // the elements are floats
  _Alignas(64) Wide first[MOST_LANES], second[MOST_LANES], pivot[MOST_LANES];
} Lanes;

static inline bool gives_reals(const Lanes *lanes) {
  Pass pass = lanes->pass;
  return lanes->is_real && pass != PASS_NONZERO && pass != PASS_UNEQUAL && pass != PASS_POSITION;
}

// Leaves `pivot` as it is.
void lanes_start(Lanes *lanes, Pass pass, bool is_real, int count);
// x and y are as lanes_input gives them. y is NULL without pairs.
void lanes_add(Lanes *lanes, const Block *x, const Block *y, const Strip *strip);
void lanes_merge(Lanes *lanes, const Wide *first, const Wide *second, int count);
// Merges them all into lane 0.
void lanes_collapse(Lanes *lanes, int count);

// The block itself if lanes_add takes it, or else a packed copy.
Block lanes_input(Block block, const Strip *strip, Buffer *buffer);
// The capacity of strips for which that works.
int lanes_capacity(const Bundle *bundle, int operand, Dtype dtype);
