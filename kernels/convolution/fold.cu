// Adding up the patches that cover each pixel of some images (col2im). A thread has one pixel of
// several planes, which share the search for its taps.
#include "kernels/convolution/patches.cuh"

namespace {

constexpr int PLANES = 8;

struct Folding {
  Patches images;
  const float *patches, *bias;
  Nesting items;
  Divisor stride[IMAGE_AXES];
};

// Calls `use(tap, position)` for each pair that reads this coordinate.
template <typename Use>
__device__ void each_tap(const PatchAxis &axis, const Divisor &stride, int coordinate, Use use) {
  int distance = coordinate - axis.start, position = Nesting::divide(distance, stride);
  if (axis.dilation == 1) {
#pragma unroll 1
    for (int tap = distance - position * axis.stride; tap < axis.taps && position >= 0;
         tap += axis.stride, position--)
      if (position < axis.positions) use(tap, position);
    return;
  }
#pragma unroll 1
  for (int tap = 0; tap < axis.taps && distance >= 0; tap++, distance -= axis.dilation) {
    position = Nesting::divide(distance, stride);
    if (position * axis.stride == distance && position < axis.positions) use(tap, position);
  }
}

__global__ void __launch_bounds__(WALK_THREADS) fold_patches(const __grid_constant__ Folding job) {
  const PatchAxis &down = job.images.axis[0], &across = job.images.axis[1];
  grid_dependency_wait();
  if (walk_item() >= job.items.count) return;
  int3 at = job.items[walk_item()];
  int first = at.x * PLANES, planes = job.images.images * job.images.channels - first;
  int plane_stride = down.taps * across.taps * down.positions * across.positions;
  float sums[PLANES] = {};
  each_tap(down, job.stride[0], at.y, [&](int u, int row) {
    each_tap(across, job.stride[1], at.z, [&](int v, int column) {
      int offset = first * plane_stride +
                   ((u * across.taps + v) * down.positions + row) * across.positions + column;
#pragma unroll
      for (int i = 0; i < PLANES; i++)
        sums[i] += job.patches[offset + min(i, planes - 1) * plane_stride];
    });
  });
  int area = down.extent * across.extent, channel = job.bias ? first % job.images.channels : 0;
  float *out = job.images.data + (first * area + at.y * across.extent + at.z);
#pragma unroll
  for (int i = 0; i < PLANES; i++, channel = channel + 1 < job.images.channels ? channel + 1 : 0)
    if (i < planes) out[i * area] = sums[i] + (job.bias ? job.bias[channel] : 0);
}

} // namespace

cudaError_t launch_fold(const Patches *images, const float *patches, const float *bias,
                        cudaStream_t stream) {
  const PatchAxis *axis = images->axis;
  Nesting items(ceil_div(images->images * images->channels, PLANES), axis[0].extent,
                axis[1].extent);
  return launch_dependent(
      fold_patches, walk_grid(items.count), stream,
      {*images, patches, bias, items, {Divisor(axis[0].stride), Divisor(axis[1].stride)}});
}
