// An implicit GEMM: a float32 product whose first operand is the patches of some images, which are
// gathered as they are needed. It runs on Hopper's tensor cores, at full precision.
#pragma once

#include <cuda_runtime_api.h>
#include <stdbool.h>

#include "core/plans/images.h"
#include "core/plans/shared.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { IMPLICIT_ROWS = 128, IMPLICIT_DEPTH = 32, IMPLICIT_MOST_COLUMNS = 128 }; // of a tile
enum { IMPLICIT_MOST_TAPS = 30 };       // that are checked, on both axes together
enum { IMPLICIT_MOST_ITEMS = 1 << 30 }; // in a tensor, and in an offset

// A tap at a position reads start + position·stride + tap·dilation, or 0 outside the extent.
typedef struct {
  int extent, positions, taps, start, stride, dilation;
} PatchAxis;

// None, unless a window reaches outside the extent.
SHARED_FUNCTION int checked_taps(const PatchAxis *axis) {
  int reach = (axis->taps - 1) * axis->dilation;
  int lowest = axis->start + (reach < 0 ? reach : 0),
      highest = axis->start + (axis->positions - 1) * axis->stride + (reach > 0 ? reach : 0);
  return lowest < 0 || highest >= axis->extent ? axis->taps : 0;
}

// A matrix of pixels (image, row, column) by lines (channel, vertical tap, horizontal tap). Each
// image is contiguous, and aligned to 16 bytes if its planes' size allows.
typedef struct {
  float *data;
  int images, channels, image_stride;
  PatchAxis axis[IMAGE_AXES];
} Patches;

// Its row number runs through three nested dimensions, like a pixel's or a line's.
typedef struct {
  float *data;
  int size[3], stride[3];
  int columns, column_stride;
} NestedMatrix;

// c = a·b + bias, or aᵀ·b where the sum is over the pixels.
typedef struct {
  Patches a;
  NestedMatrix b, c;
  bool sums_pixels;
  const float *bias; // for each column; may be NULL
} ImplicitProduct;

// The tiles after the whole ones are each split along k, so that the last wave fills the GPU.
typedef struct {
  int columns; // a multiple of 32
  int across, tiles, whole_tiles;
  int stages, splits, split_stages;
} ImplicitTiling;

SHARED_FUNCTION int nested_rows(const NestedMatrix *matrix) {
  return matrix->size[0] * matrix->size[1] * matrix->size[2];
}

size_t implicit_scratch_bytes(const ImplicitTiling *tiling);
cudaError_t launch_implicit(const ImplicitProduct *product, const ImplicitTiling *tiling,
                            void *scratch, int ordinal, int multiprocessors, cudaStream_t stream);

// Writes the images as the sums of `patches`, which are images × lines × rows × columns, and of a
// bias for each channel. That may be NULL.
cudaError_t launch_fold(const Patches *images, const float *patches, const float *bias,
                        cudaStream_t stream);

#ifdef __cplusplus
}
#endif
