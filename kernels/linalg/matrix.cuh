// What the kernels of linear algebra share: a matrix's entries, and some arithmetic.
#pragma once

#include <algorithm>

#include "kernels/common/fault.cuh"
#include "kernels/common/launch.cuh"
#include "kernels/linalg/launchers.h"

static_assert(PANEL_COLUMNS == WARP);

// Of a Matrix that is not transposed, or as it lies in memory if it is.
template <typename T> struct Entries {
  T *data;
  int64_t leading;

  __device__ Entries(const Matrix &matrix, int64_t index)
      : data(static_cast<T *>(matrix.data) + index * matrix.batch_stride), leading(matrix.leading) {
  }
  __device__ T &operator()(int64_t row, int64_t column) const {
    return data[row * leading + column];
  }
};

// A row or a column of a panel. In shared memory it moves 16 bytes at a time.
template <typename T> struct alignas(16) Line {
  T at[PANEL_COLUMNS];
  __device__ T &operator[](int i) { return at[i]; }
};

template <typename T> constexpr T EPSILON = sizeof(T) == 4 ? FLT_EPSILON : DBL_EPSILON;
// The threads of a block that each have registers for a Line.
template <typename T> constexpr int MOST_THREADS = 4096 / sizeof(T);

template <typename T> __device__ T *dynamic_shared() {
  extern __shared__ __align__(16) char bytes[];
  return reinterpret_cast<T *>(bytes);
}

// a / b, to the last bit but for rare ties, in three instructions.
template <typename T> __device__ T quotient(T a, T b, T reciprocal) {
  T rough = a * reciprocal, refined = fma(fma(-rough, b, a), reciprocal, rough);
  return isfinite(refined) ? refined : rough;
}

// The exponent to take from a set of numbers with this peak, so that their squares stay in range.
template <typename T> __device__ int exponent_of(T peak) {
  constexpr int FURTHEST = (sizeof(T) == 4 ? FLT_MAX_EXP : DBL_MAX_EXP) - 2;
  return max(-FURTHEST, min(ilogb(peak), FURTHEST));
}

__device__ inline void report_matrix(Fault *fault, FaultKind kind, int64_t index, int64_t batch) {
  if (kind != FAULT_NONE) raise_fault(fault, kind, matrix_number(index, batch));
}

// Each kernel has a float32 and a float64 form.
#define FOR_DTYPE(dtype, kernel) ((dtype) == DTYPE_FLOAT32 ? kernel<float> : kernel<double>)

template <typename... Parameters>
cudaError_t launch_with_shared(void (*kernel)(Parameters...), Grid grid, const LinalgQueue &queue,
                               typename Exactly<Parameters>::Type... arguments) {
  // Always the most, or another thread's request could lower it again before the launch.
  cudaError_t error = grid.shared_bytes <= 48 << 10
                          ? cudaSuccess
                          : cudaFuncSetAttribute(reinterpret_cast<const void *>(kernel),
                                                 cudaFuncAttributeMaxDynamicSharedMemorySize,
                                                 queue.gpu.shared_bytes);
  return error ? error : launch_dependent(kernel, grid, queue.stream, arguments...);
}
