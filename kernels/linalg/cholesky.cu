// The Cholesky factor of a small matrix, in registers. It is found as l·d·lᵀ, which keeps the
// square roots out of the chain from column to column.
#include "kernels/linalg/matrix.cuh"

namespace {

// A square of side × side threads covers the matrix in TILES × TILES tiles, one entry in each.
constexpr int TILES = 8, MOST_SIDE = LARGEST_TRIANGLE / TILES;

__host__ __device__ int shared_entries(int side) { return 3 * TILES * side + 1; }

template <typename T>
__global__ void __launch_bounds__(MOST_SIDE *MOST_SIDE)
    factor(const __grid_constant__ CholeskyPlan plan, int side, Fault *fault) {
  int x = threadIdx.x % side, y = threadIdx.x / side % side, local = threadIdx.x / (side * side);
  int64_t index = int64_t(blockIdx.x) * (blockDim.x / (side * side)) + local;
  int n = int(plan.n), rows = index < plan.batch ? n : 0;
  Entries<T> matrix(plan.a, index);
  // The diagonal is kept apart from what is subtracted from it, which saves it many roundings.
  T *diagonal = dynamic_shared<T>() + local * shared_entries(side);
  T a[TILES][TILES];
  grid_dependency_wait();
#pragma unroll
  for (int i = 0; i < TILES; i++)
#pragma unroll
    for (int k = 0; k <= i; k++)
      a[i][k] = i * side + y < rows && (k < i || x <= y) ? matrix(i * side + y, k * side + x) : 0;
#pragma unroll
  for (int i = 0; i < TILES; i++)
    if (x == y) diagonal[i * side + y] = a[i][i], a[i][i] = 0;

  T bad_pivot = 1;
#pragma unroll
  for (int k = 0; k < TILES; k++) {
#pragma unroll 1
    for (int step = 0, j = k * side; step < side && j < n; step++, j++) {
      T *column = diagonal + (1 + j % 2) * TILES * side;
#pragma unroll
      for (int i = k; i < TILES; i++)
        if (x == step) column[i * side + y] = a[i][k];
      __syncthreads();
      T pivot = diagonal[j] + column[j], across[TILES], down[TILES];
#pragma unroll
      for (int i = k; i < TILES; i++) {
        across[i] = i > k || x > step ? column[i * side + x] : 0;
        down[i] = i > k || y > step ? column[i * side + y] : 0;
      }
      T reciprocal = 1 / pivot;
#pragma unroll
      for (int c = k; c < TILES; c++)
#pragma unroll
        for (int i = c; i < TILES; i++) a[i][c] = fma(-down[i], across[c] * reciprocal, a[i][c]);
      if (bad_pivot == 1 && !(pivot > 0 && isfinite(pivot))) bad_pivot = pivot;
    }
  }
  if (x == 0 && y == 0 && rows > 0)
    report_matrix(fault, cholesky_pivot_fault(bad_pivot), index, plan.batch);

  __syncthreads();
#pragma unroll
  for (int i = 0; i < TILES; i++)
    if (x == y && i * side + y < rows)
      diagonal[i * side + y] = sqrt(diagonal[i * side + y] + a[i][i]);
  __syncthreads();
#pragma unroll
  for (int k = 0; k < TILES; k++) {
    if (k * side + x >= rows) break;
    T root = diagonal[k * side + x], reciprocal = 1 / root;
#pragma unroll
    for (int i = k; i < TILES; i++)
      if (i * side + y < rows && (k < i || x <= y))
        matrix(i * side + y, k * side + x) =
            k == i && x == y ? root : quotient(a[i][k], root, reciprocal);
  }
}

} // namespace

cudaError_t launch_cholesky(const CholeskyPlan *plan, const LinalgQueue *queue) {
  int side = int(ceil_div(plan->n, TILES)), together = std::max(2 * WARP / (side * side), 1);
  Grid grid = {unsigned(ceil_div(plan->batch, together)), unsigned(together * side * side),
               together * shared_entries(side) * dtype_size(plan->dtype)};
  return launch_dependent(FOR_DTYPE(plan->dtype, factor), grid, queue->stream, *plan, side,
                          queue->fault);
}
