// Pooling and upsampling, with one thread for each position in a few planes of the result.
#include "kernels/pooling.h"

#include "kernels/common/element.cuh"
#include "kernels/common/walk.cuh"

enum { LANES = 8 };

template <typename T, typename Number> struct Planes {
  using Value = Compute<T>;
  using Index = Number;
  const T *data;
};

template <typename T, typename Index>
__device__ Compute<T> source_at(Planes<T, Index> source, Index offset) {
  return static_cast<Compute<T>>(source.data[offset]);
}

#define GENERIC                                                      \
  template <typename Source, typename Real = typename Source::Value, \
            typename Offset = typename Source::Index>                \
  static __device__ __forceinline__
#include "core/plans/pooled.h"

namespace {

struct Extents {
  int64_t count;
  Divisor groups, height, width;
};

template <typename T, typename Offset>
__device__ __forceinline__ void pool(PoolingKind kind, bool backward, const PoolingPlan &plan,
                                     const Extents &extents) {
  grid_dependency_wait();
  int64_t item = walk_item();
  if (item >= extents.count) return;
  int64_t line = extents.width.divide(item), group = extents.height.divide(line),
          image = extents.groups.divide(group);
  Pixels at = {static_cast<int>(line - group * extents.height.value),
               static_cast<int>(item - line * extents.width.value)};
  place_lanes(&plan, image, group - image * extents.groups.value, &at);
  Compute<T> values[LANES];
  Planes<T, Offset> source = {static_cast<const T *>(plan.source) + at.offset};
  pool_pixels(kind, backward, &plan, source, &at, values);
  auto width = static_cast<Offset>(plan.size[IMAGE_WIDTH]),
       area = static_cast<Offset>(plan.size[IMAGE_HEIGHT]) * width;
  T *result = static_cast<T *>(plan.result) + at.plane * area + (at.row * width + at.column);
  FOR_LANES (lane) result[clamped_lane(&at, lane) * area] = convert<T>(values[lane]);
}

template <typename T, PoolingKind Kind, bool Backward>
__global__ void __launch_bounds__(WALK_THREADS)
    pool_in_32_bits(const __grid_constant__ PoolingPlan plan, Extents extents) {
  pool<T, int32_t>(Kind, Backward, plan, extents);
}

template <typename T>
__global__ void __launch_bounds__(WALK_THREADS)
    pool_in_64_bits(const __grid_constant__ PoolingPlan plan, Extents extents) {
  pool<T, int64_t>(plan.kind, plan.backward, plan, extents);
}

bool fits_32_bits(const PoolingPlan &plan) {
  const PoolingAxis *axis = plan.axis;
  double reach = 0;
  for (int d = IMAGE_CHANNELS; d < IMAGE_RANK; d++) {
    const PoolingAxis &a = axis[std::max(d - IMAGE_HEIGHT, 0)];
    int length = d == IMAGE_CHANNELS ? LANES : plan.backward ? a.output : a.input;
    reach += length * fabs(static_cast<double>(plan.stride[d]));
  }
  int64_t area =
      std::max(int64_t{axis[0].input} * axis[1].input, int64_t{axis[0].output} * axis[1].output);
  return reach < INT32_MAX && area < INT32_MAX / LANES;
}

template <typename T, PoolingKind Kind> auto pass_of(bool backward) {
  return backward ? pool_in_32_bits<T, Kind, true> : pool_in_32_bits<T, Kind, false>;
}

template <typename T> auto kernel_of(const PoolingPlan &plan) {
  if (!fits_32_bits(plan)) return pool_in_64_bits<T>;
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
  const int64_t *size = plan->size, groups = groups_of_lanes(plan);
  Extents extents = {size[IMAGE_BATCH] * groups * size[IMAGE_HEIGHT] * size[IMAGE_WIDTH],
                     Divisor(groups), Divisor(size[IMAGE_HEIGHT]), Divisor(size[IMAGE_WIDTH])};
  return with_float_dtype(plan->dtype, [&](auto tag) {
    return launch_dependent(kernel_of<typename decltype(tag)::Type>(*plan),
                            walk_grid(extents.count), stream, *plan, extents);
  });
}
