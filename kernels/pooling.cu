// Pooling and upsampling, with one thread for each position in a few planes of the result.
#include "kernels/pooling.h"

#include "kernels/common/element.cuh"
#include "kernels/common/walk.cuh"

template <typename T> __device__ Compute<T> source_at(const T *source, int64_t offset) {
  return static_cast<Compute<T>>(source[offset]);
}

#define GENERIC template <typename Source, typename Real> static __device__ __forceinline__
#include "core/plans/pooled.h"

namespace {

struct Extents {
  int64_t count;
  Divisor channels, height, width;
};

template <typename T, PoolingKind Kind, bool Backward>
__global__ void __launch_bounds__(WALK_THREADS)
    pool(const __grid_constant__ PoolingPlan plan, Extents extents) {
  grid_dependency_wait();
  int64_t item = walk_item();
  if (item >= extents.count) return;
  int64_t line = extents.width.divide(item), group = extents.height.divide(line);
  Pixels at = {static_cast<int>(line - group * extents.height.value),
               static_cast<int>(item - line * extents.width.value)};
  place_lanes(&plan, group * LANES, extents.channels.divide(group * LANES), &at);
  Compute<T> values[LANES];
  pool_pixels(Kind, Backward, &plan, static_cast<const T *>(plan.source), &at, values);
  int64_t width = plan.size[IMAGE_WIDTH], area = plan.size[IMAGE_HEIGHT] * width;
  T *result = static_cast<T *>(plan.result) + at.row * width + at.column;
  FOR_LANES (lane) result[at.plane[lane] * area] = convert<T>(values[lane]);
}

template <typename T, PoolingKind Kind> auto pass_of(bool backward) {
  return backward ? pool<T, Kind, true> : pool<T, Kind, false>;
}

template <typename T> auto kernel_of(const PoolingPlan &plan) {
  switch (plan.kind) {
  case POOL_MAX: return pass_of<T, POOL_MAX>(plan.backward);
  case POOL_AVERAGE: return pass_of<T, POOL_AVERAGE>(plan.backward);
  case ADAPTIVE_MAX: return pass_of<T, ADAPTIVE_MAX>(plan.backward);
  case ADAPTIVE_AVERAGE: return pass_of<T, ADAPTIVE_AVERAGE>(plan.backward);
  case UPSAMPLE_NEAREST: return pass_of<T, UPSAMPLE_NEAREST>(plan.backward);
  default: return pass_of<T, UPSAMPLE_BILINEAR>(plan.backward);
  }
}

} // namespace

cudaError_t launch_pooling(const PoolingPlan *plan, cudaStream_t stream) {
  const int64_t *size = plan->size;
  Extents extents = {ceil_div(plane_count(plan), LANES) * size[IMAGE_HEIGHT] * size[IMAGE_WIDTH],
                     Divisor(size[IMAGE_CHANNELS]), Divisor(size[IMAGE_HEIGHT]),
                     Divisor(size[IMAGE_WIDTH])};
  return with_float_dtype(plan->dtype, [&](auto tag) {
    return launch_dependent(kernel_of<typename decltype(tag)::Type>(*plan),
                            walk_grid(extents.count), stream, *plan, extents);
  });
}
