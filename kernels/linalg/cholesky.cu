// The Cholesky factor of a small matrix, in registers. It is found as l·d·lᵀ, which keeps the
// square roots out of the chain from column to column.
#include "kernels/linalg/matrix.cuh"

namespace {

// A square of side × side threads covers the matrix in TILES × TILES tiles, one entry in each.
constexpr int TILES = 8, MOST_SIDE = LARGEST_TRIANGLE / TILES;

// Small matrices share a block. In shared memory each of their rows of threads has a slot.
constexpr int SLOTS = 2 * WARP, COLUMN = TILES * SLOTS;

template <typename T>
__global__ void __launch_bounds__(MOST_SIDE *MOST_SIDE)
    factor(const __grid_constant__ CholeskyPlan plan, int side, int together, Fault *fault) {
  int x = threadIdx.x % side, y = threadIdx.x / side % side, local = threadIdx.x / (side * side);
  int64_t index = int64_t(blockIdx.x) * together + local;
  int n = int(plan.n), rows = local < together && index < plan.batch ? n : 0;
  Entries<T> matrix(plan.a, index);
  __shared__ T shared[3 * COLUMN]; // two columns, and the pivots
  T *columns = in_register(shared + local * side), *pivots = columns + 2 * COLUMN;
  auto each_entry = [&](auto visit) {
    T *row = &matrix(y, x);
#pragma unroll
    for (int i = 0; i < TILES; i++, row += side * matrix.leading)
#pragma unroll
      for (int k = 0; k <= i; k++)
        visit(i, k, i * side + y < rows && (k < i || x <= y), row + k * side);
  };
  // The diagonal is kept apart from what is subtracted from it, which saves it many roundings.
  // A quarter of the matrix has no pivot whose reciprocal is subnormal.
  T a[TILES][TILES], diagonal[TILES];
  grid_dependency_wait();
  each_entry([&](int i, int k, bool exists, T *entry) { a[i][k] = exists ? *entry / 4 : 0; });
#pragma unroll
  for (int i = 0; i < TILES; i++) diagonal[i] = a[i][i], a[i][i] = x == y ? 0 : a[i][i];

  int buffer = 0;
#pragma unroll
  for (int k = 0; k < TILES; k++) {
    int steps = min(side, n - k * side);
#pragma unroll 1
    for (int step = 0; step < steps; step++, buffer ^= COLUMN) {
      T *down = columns + buffer + y, *across = columns + buffer + x;
#pragma unroll
      for (int i = k; i < TILES; i++)
        if (x == step) down[i * SLOTS] = i > k || y > step ? a[i][k] : 0;
      if (x == step && y == step) pivots[k * SLOTS + step] = diagonal[k] + a[k][k];
      __syncthreads();
      T pivot = pivots[k * SLOTS + step], factors[TILES], entries[TILES];
#pragma unroll
      for (int i = k; i < TILES; i++) factors[i] = across[i * SLOTS], entries[i] = down[i * SLOTS];
      T reciprocal = normal_reciprocal(pivot);
#pragma unroll
      for (int c = k; c < TILES; c++)
#pragma unroll
        for (int i = c; i < TILES; i++)
          a[i][c] = fma(-entries[i], factors[c] * reciprocal, a[i][c]);
    }
  }

  T roots[TILES], reciprocals[TILES];
  bool is_bad = false;
#pragma unroll
  for (int k = 0; k < TILES; k++) {
    T square = k * side + x < rows ? pivots[k * SLOTS + x] : 1;
    is_bad |= !(square > 0 && isfinite(square));
    reciprocals[k] = rsqrt(square), roots[k] = square * reciprocals[k];
    roots[k] = fma(fma(-roots[k], roots[k], square), reciprocals[k] / 2, roots[k]);
  }
  each_entry([&](int i, int k, bool exists, T *entry) {
    if (exists)
      *entry = 2 * (k == i && x == y ? roots[k] : quotient(a[i][k], roots[k], reciprocals[k]));
  });
  FaultKind kind = FAULT_NONE; // only the first bad pivot says what is wrong
#pragma unroll 1
  for (int j = 0; is_bad && kind == FAULT_NONE; j++)
    kind = cholesky_pivot_fault(pivots[j / side * SLOTS + j % side]);
  report_matrix(fault, kind, index, plan.batch);
}

} // namespace

cudaError_t launch_cholesky(const CholeskyPlan *plan, const LinalgQueue *queue) {
  int side = int(ceil_div(plan->n, TILES)), together = std::max(SLOTS / (side * side), 1);
  auto threads = unsigned(ceil_div(together * side * side, WARP) * WARP);
  Grid grid = {unsigned(ceil_div(plan->batch, together)), threads};
  return launch_dependent(FOR_DTYPE(plan->dtype, factor), grid, queue->stream, *plan, side,
                          together, queue->fault);
}
