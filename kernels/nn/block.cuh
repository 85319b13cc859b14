// Reductions over a block's threads, in a fixed order. Every thread must call them, and each gets
// the result. A block is whole warps.
#pragma once

#include <algorithm>
#include <initializer_list>

#include "kernels/common/element.cuh"
#include "kernels/common/launch.cuh"
#include "kernels/common/warp.cuh"

// Among the threads with one threadIdx.y. blockDim.x is a power of 2 or a multiple of WARP.
template <int Count, typename V, typename Combine>
__device__ void reduce_along_x(V (&values)[Count], Combine combine) {
#pragma unroll 1
  for (unsigned distance = min(blockDim.x, unsigned{WARP}) / 2; distance > 0; distance /= 2)
    for (V &value : values) value = combine(value, __shfl_xor_sync(ALL_LANES, value, distance));
  if (blockDim.x <= WARP) return;
  __shared__ V board[WARP][Count];
  unsigned warps = blockDim.x / WARP, first = threadIdx.y * warps;
  __syncthreads(); // the last round may still be read
  if (threadIdx.x % WARP == 0)
    for (int i = 0; i < Count; i++) board[first + threadIdx.x / WARP][i] = values[i];
  __syncthreads();
  for (int i = 0; i < Count; i++) values[i] = board[first][i];
#pragma unroll 1
  for (unsigned warp = 1; warp < warps; warp++)
    for (int i = 0; i < Count; i++) values[i] = combine(values[i], board[first + warp][i]);
}

template <int Count, typename V> __device__ void sum_along_x(V (&values)[Count]) {
  reduce_along_x(values, [](V a, V b) { return a + b; });
}

// Among the threads with one threadIdx.x. blockDim.x is a power of 2, up to WARP.
template <int Threads, int Count, typename V> __device__ void sum_along_y(V (&values)[Count]) {
#pragma unroll 1
  for (unsigned distance = blockDim.x; distance < WARP; distance *= 2)
    for (V &value : values) value += __shfl_xor_sync(ALL_LANES, value, distance);
  __shared__ V board[Threads / WARP][Count][WARP];
  unsigned thread = threadIdx.y * blockDim.x + threadIdx.x, lane = thread % WARP;
  __syncthreads(); // the last round may still be read
  for (int i = 0; i < Count; i++) board[thread / WARP][i][lane] = values[i];
  __syncthreads();
  for (int i = 0; i < Count; i++) {
    values[i] = 0;
    for (int warp = 0; warp < Threads / WARP; warp++) values[i] += board[warp][i][lane];
  }
}

inline size_t compute_size(Dtype dtype) { return std::max(dtype_size(dtype), sizeof(float)); }

// The least power of 2 that is at least `wanted`, or else `most`, which is one.
inline unsigned power_of_2_for(int64_t wanted, unsigned most) {
  unsigned power = 1;
  while (power < most && power < wanted) power *= 2;
  return power;
}

// Whole warps for that many items, up to `most` threads.
inline unsigned warps_for(int64_t items, unsigned most) {
  return static_cast<unsigned>(std::min<int64_t>(ceil_div(items, WARP) * WARP, most));
}

// Whether each run of `length` in each of the tensors can move that many elements at a time, at up
// to 4 bytes each.
inline bool fits_lanes(int lanes, int64_t length, std::initializer_list<const void *> tensors) {
  bool fits = length % lanes == 0;
  for (const void *data : tensors)
    fits &= reinterpret_cast<uintptr_t>(data) % (lanes * sizeof(float)) == 0;
  return fits;
}

// The elements that a thread of a norm moves at once. A double is wide enough alone.
inline int lanes_for(Dtype dtype, int64_t length, std::initializer_list<const void *> tensors) {
  return dtype != DTYPE_FLOAT64 && fits_lanes(4, length, tensors) ? 4 : 1;
}

// Calls `function(Tag<T>{}, std::integral_constant<int, lanes>{})`.
template <int MostLanes, typename Function>
cudaError_t with_lanes(Dtype dtype, int lanes, Function function) {
  return with_float_dtype(dtype, [&](auto tag) {
    constexpr size_t size = sizeof(typename decltype(tag)::Type);
    if constexpr (size == 2 && MostLanes == 8)
      if (lanes == 8) return function(tag, std::integral_constant<int, 8>{});
    if constexpr (size < sizeof(double))
      if (lanes == 4) return function(tag, std::integral_constant<int, 4>{});
    return function(tag, std::integral_constant<int, 1>{});
  });
}
