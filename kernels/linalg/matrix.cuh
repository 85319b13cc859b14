// What the kernels of linear algebra share: a matrix's entries, and some arithmetic.
#pragma once

#include <algorithm>

#include "core/plans/pivots.h"
#include "kernels/common/fault.cuh"
#include "kernels/common/launch.cuh"
#include "kernels/linalg/launchers.h"

static_assert(PANEL_COLUMNS == WARP);

// Of a Matrix that is not transposed, or as it lies in memory if it is.
template <typename T> struct Entries {
  T *data;
  int leading;

  __device__ Entries(const Matrix &matrix, int64_t index)
      : data(static_cast<T *>(matrix.data) + index * matrix.batch_stride),
        leading(int(matrix.leading)) {}
  __device__ T &operator()(int row, int column) const {
    return (data + column)[int64_t(row) * leading];
  }
};

// A row or a column of a panel. In shared memory it moves 16 bytes at a time.
template <typename T> struct alignas(16) Line {
  T at[PANEL_COLUMNS];
  __device__ T &operator[](int i) { return at[i]; }
};

template <typename T> constexpr T EPSILON = sizeof(T) == 4 ? FLT_EPSILON : DBL_EPSILON;

template <typename T> __device__ T *dynamic_shared() {
  extern __shared__ __align__(16) char bytes[];
  return reinterpret_cast<T *>(bytes);
}

// The same address in shared memory, for a whole warp to call. The compiler would otherwise work it
// out again in each step of a loop, from a slow special register.
template <typename T> __device__ T *in_register(T *shared) {
  auto address = uint32_t(__cvta_generic_to_shared(shared));
  return static_cast<T *>(__cvta_shared_to_generic(__shfl_sync(ALL_LANES, address, own_lane())));
}

// The neighbouring lanes that share a job: a power of two.
constexpr int GROUP_THREADS = 256;
struct Group {
  int size, lane;
  int64_t job;

  __device__ explicit Group(int lanes) : size(lanes) {
    lane = threadIdx.x & (lanes - 1);
    job = (int64_t(blockIdx.x) * GROUP_THREADS + threadIdx.x) >> (__ffs(lanes) - 1);
  }
};

inline int lanes_for(int64_t count) {
  int lanes = 1;
  while (lanes < count && lanes < GROUP_THREADS) lanes *= 2;
  return lanes;
}

inline Grid group_grid(int64_t jobs, int lanes) {
  return {unsigned(ceil_div(jobs * lanes, GROUP_THREADS)), GROUP_THREADS};
}

// To the last bit but for rare ties, and with no branch. Neither x nor 1 / x may be subnormal.
__device__ inline float normal_reciprocal(float x) {
  float rough;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(rough) : "f"(x));
  return fma(fma(-x, rough, 1.0F), rough, rough);
}
__device__ inline double normal_reciprocal(double x) {
  double rough;
  asm("rcp.approx.ftz.f64 %0, %1;" : "=d"(rough) : "d"(x));
  double error = fma(-x, rough, 1.0), close = fma(fma(error, error, error), rough, rough);
  return fma(fma(-x, close, 1.0), close, close);
}

// The same for any finite x. That of 0 is NaN.
template <typename T> __device__ T reciprocal_of(T x) {
  T scale = fabs(x) > 1 ? T(0.25) : T(4);
  return normal_reciprocal(x * scale) * scale;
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
  cudaError_t error = allow_shared(reinterpret_cast<const void *>(kernel), grid.shared_bytes,
                                   queue.gpu.shared_bytes);
  return error ? error : launch_dependent(kernel, grid, queue.stream, arguments...);
}
