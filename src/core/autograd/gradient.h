// The gradient with respect to the elements of one storage, from the first to the last that any
// operation has used. That of a view is the same view of it, so views need no rules.
//
// A `region` is a view of that storage of which only the offset, sizes and strides are used. Like
// operations, these functions can be tried again after running out of memory.
#pragma once

#include "core/tensor/tensor.h"

// A storage seen as rows of `count` tiles, each `width` elements wide, as chunk and select cut it.
typedef struct {
  int64_t width, count;
} Tiling;

typedef struct {
  Place *place;
  Dtype dtype;
  int64_t first, count; // of those elements
  // Has no storage while all is zero. Its elements in row-major order are those, under any
  // sizes and strides, so a first contribution serves as it is. It may be shared until written to.
  Tensor sum;
  int additions; // to `sum`. A 16-bit one becomes float32 before it is rounded a second time.
  Tiling tiling;
  uint64_t unwritten; // tiles of `sum` that count as zero, and are filled only if they stay so
} Gradient;

// Call this for every region, before any of the functions below.
void gradient_cover(Gradient *gradient, const Tensor *region);
// `g` has as many elements as the region, or one of the two expands to the other.
Status gradient_add(Gradient *gradient, const Tensor *region, const Tensor *g);
// Moves the region's gradient to `owned`, which stays without storage if there is none. With
// `last` all the rest is dropped.
Status gradient_take(Gradient *gradient, const Tensor *region, bool last, Tensor *owned);
// A view of the region's gradient if it is a tile that nothing has written, for the caller to fill.
// Otherwise `owned` stays without storage.
Status gradient_claim(Gradient *gradient, const Tensor *region, Tensor *owned);
// A view of the region's gradient, for adding to in place. It may be float32 where that has 16
// bits.
Status gradient_open(Gradient *gradient, const Tensor *region, Tensor *owned);
// The region's gradient as a contiguous tensor that shares its memory with nothing.
Status gradient_deliver(Gradient *gradient, const Tensor *region, bool last, Tensor *owned);
