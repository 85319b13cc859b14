// A product as the kernels see it. Both operands are sets of lines, each k long: the rows of a and
// the columns of b. So one piece of code serves either side, in either transposition.
#pragma once

#include <atomic>

#include "kernels/common/element.cuh"
#include "kernels/common/launch.cuh"
#include "kernels/common/warp.cuh"
#include "kernels/matmul/launchers.h"

template <typename Stored> struct Operand {
  const Stored *data;
  int64_t lines, leading, batch_stride;
  bool along_k; // memory runs along a line, not across the lines
  bool aligned; // every run of memory starts on a multiple of 16 bytes

  __device__ int64_t line_stride() const { return along_k ? leading : 1; }
  __device__ int64_t k_stride() const { return along_k ? 1 : leading; }
  __device__ const Stored *at(int64_t matrix, int64_t line, int64_t k) const {
    return data + matrix * batch_stride + line * line_stride() + k * k_stride();
  }
};

template <typename Stored>
Operand<Stored> make_operand(const Matrix &matrix, Dtype dtype, int64_t lines, bool along_k) {
  return {
      static_cast<const Stored *>(matrix.data), lines, matrix.leading, matrix.batch_stride, along_k,
      matrix_alignment(&matrix, dtype) >= 16};
}

template <typename Stored> Operand<Stored> rows_of_a(const MatmulPlan &plan) {
  return make_operand<Stored>(plan.a, plan.dtype, plan.m, !plan.a.transposed);
}

template <typename Stored> Operand<Stored> columns_of_b(const MatmulPlan &plan) {
  return make_operand<Stored>(plan.b, plan.dtype, plan.n, plan.b.transposed);
}

// This may come before `grid_dependency_wait`, since all writes pass through L2.
__device__ inline void prefetch_to_l2(const void *global) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(global));
}

// A kernel gets more than 48 KiB of shared memory only on request, once on each device.
template <auto kernel> cudaError_t allow_shared_bytes(int ordinal, int bytes) {
  static std::atomic<uint64_t> allowed{0};
  uint64_t device = ordinal < 64 ? uint64_t{1} << ordinal : 0;
  if (allowed.load(std::memory_order_acquire) & device) return cudaSuccess;
  cudaError_t error = cudaFuncSetAttribute(reinterpret_cast<const void *>(kernel),
                                           cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
  if (error == cudaSuccess) allowed.fetch_or(device, std::memory_order_release);
  return error;
}

#define TRY_CUDA(...)                       \
  do {                                      \
    cudaError_t tried = (__VA_ARGS__);      \
    if (tried != cudaSuccess) return tried; \
  } while (0)
