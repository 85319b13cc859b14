// The error flag that a kernel sets for a bad element. It lies in host memory that the device can
// write, and becomes an error at the next read or wait.
#pragma once

#include <stdint.h>

typedef enum {
  FAULT_NONE,
  FAULT_INDEX,    // `index`, which counts from 1, is not from 1 to `size`
  FAULT_DIVISION, // an integer was divided by 0
  FAULT_WEIGHTS,  // row `index` has a bad weight, or fewer than `size` above 0
  FAULT_COUNT,    // the dtype `size` cannot hold the count `index`
  FAULT_CLASS,    // a loss was given the class `index`, where there are `size`
  FAULT_BOUNDS,   // clamp's lower bound was above its upper
  FAULT_MARKS,    // a mask marks `index` elements, and their source has `size`
  FAULT_CHANCE,   // target number `index` is no probability
  // Of matrix `index` of a batch, or with 0 of the only one.
  FAULT_SINGULAR,
  FAULT_INDEFINITE,
  FAULT_UNCONVERGED,
  FAULT_NOT_FINITE,
} FaultKind;

// Work fills this in unless it is already raised. It skips a bad index.
typedef struct {
  int64_t index, size;
  int32_t raised; // a FaultKind
} Fault;
