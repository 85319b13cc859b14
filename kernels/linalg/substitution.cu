// Solving with a small triangle, which lies in shared memory. Each warp has a few columns of b, a
// row to a lane, and passes each solved row on by shuffles. An upper triangle is turned end for
// end.
#include "kernels/linalg/matrix.cuh"
#include "kernels/matmul/cp_async.cuh"

namespace {

constexpr int TILES = LARGEST_TRIANGLE / WARP, COLUMNS = 4, MOST_WARPS = 8, PITCH = WARP + 1;
constexpr int BLOCK_COLUMNS = COLUMNS * MOST_WARPS;

// The square tiles on and under the diagonal, each by columns.
__host__ __device__ int triangle_at(int row, int column) {
  int down = row / WARP, tile = down * (down + 1) / 2 + column / WARP;
  return (tile * WARP + column % WARP) * PITCH + row % WARP;
}

__host__ __device__ int triangle_entries(int n) { return triangle_at(n - 1, n - 1) + WARP; }

// Calls visit(row, column, entry) for each entry, with lanes side by side in memory.
template <typename T, typename Visit>
__device__ void each_entry(Entries<T> matrix, bool transposed, int rows, int columns, Visit visit) {
  int lines = transposed ? columns : rows, length = transposed ? rows : columns;
  // Short lines share a warp.
  int shift = length > 16 ? 5 : length > 4 ? 4 : length > 1 ? 2 : 0;
  for (int line = threadIdx.x >> shift; line < lines; line += blockDim.x >> shift)
#pragma unroll 1
    for (int i = threadIdx.x & ((1 << shift) - 1); i < length; i += WARP)
      visit(transposed ? i : line, transposed ? line : i, matrix(line, i));
}

template <typename T>
__global__ void __launch_bounds__(MOST_WARPS *WARP)
    substitute(const __grid_constant__ SubstitutionPlan plan, unsigned groups, Fault *fault) {
  int n = int(plan.n), lane = own_lane(), own = threadIdx.x / WARP * COLUMNS;
  int64_t index = blockIdx.x / groups, first = int64_t(blockIdx.x % groups) * BLOCK_COLUMNS;
  int columns = int(min(plan.columns - first, int64_t(BLOCK_COLUMNS))), pitch = columns | 1;
  Entries<T> b(plan.b, index);
  b.data += plan.b.transposed ? first * b.leading : first;
  T *triangle = dynamic_shared<T>(), *staged = triangle + triangle_entries(n);
  auto turned = [&](int i) { return plan.form.upper ? n - 1 - i : i; };

  grid_dependency_wait();
  each_entry(Entries<T>(plan.triangle, index), plan.triangle.transposed, n, n,
             [&](int row, int column, T &entry) {
               if (turned(column) <= turned(row))
                 copy_or_zero<sizeof(T)>(triangle + triangle_at(turned(row), turned(column)),
                                         &entry, sizeof(T));
             });
  each_entry(b, plan.b.transposed, n, columns, [&](int row, int column, T &entry) {
    copy_or_zero<sizeof(T)>(staged + turned(row) * pitch + column, &entry, sizeof(T));
  });
  commit_copies();
  await_copies<0>();
  __syncthreads();

  if (own < columns) {
    T x[TILES][COLUMNS];
#pragma unroll
    for (int i = 0; i < TILES; i++)
#pragma unroll
      for (int c = 0; c < COLUMNS; c++)
        x[i][c] = i * WARP + lane < n && own + c < columns
                      ? staged[(i * WARP + lane) * pitch + own + c]
                      : 0;
#pragma unroll
    for (int k = 0; k < TILES; k++) {
      int row = k * WARP + lane, steps = min(n - k * WARP, WARP);
      if (steps <= 0) break;
      T pivot = row < n && !plan.form.unit ? triangle[triangle_at(row, row)] : 1;
      if (plan.form.checked && first + own == 0)
        report_matrix(fault, pivot_fault(plan.dtype, pivot, 0), index, plan.batch);
      T reciprocal = 1 / pivot;
#pragma unroll 4
      for (int step = 0; step < steps; step++) {
        T solved[COLUMNS];
#pragma unroll
        for (int c = 0; c < COLUMNS; c++)
          solved[c] = __shfl_sync(ALL_LANES, x[k][c] * reciprocal, step);
#pragma unroll
        for (int i = k; i < TILES; i++) {
          bool is_under = i * WARP + lane < n && (i > k || lane > step);
          T factor = is_under ? triangle[triangle_at(i * WARP, k * WARP) + step * PITCH + lane] : 0;
#pragma unroll
          for (int c = 0; c < COLUMNS; c++)
            if (i > k || is_under) x[i][c] = fma(-factor, solved[c], x[i][c]);
        }
      }
#pragma unroll
      for (int c = 0; c < COLUMNS; c++)
        if (row < n && own + c < columns)
          staged[row * pitch + own + c] = quotient(x[k][c], pivot, reciprocal);
    }
  }
  __syncthreads();
  each_entry(b, plan.b.transposed, n, columns,
             [&](int row, int column, T &entry) { entry = staged[turned(row) * pitch + column]; });
}

size_t shared_bytes(const SubstitutionPlan &plan) {
  int64_t pitch = std::min<int64_t>(plan.columns, BLOCK_COLUMNS) | 1;
  return (triangle_entries(int(plan.n)) + plan.n * pitch) * dtype_size(plan.dtype);
}

} // namespace

bool substitution_fits(const SubstitutionPlan *plan, LinalgGpu gpu) {
  return plan->n <= LARGEST_TRIANGLE && shared_bytes(*plan) <= size_t(gpu.shared_bytes);
}

cudaError_t launch_substitution(const SubstitutionPlan *plan, const LinalgQueue *queue) {
  auto groups = unsigned(ceil_div(plan->columns, BLOCK_COLUMNS));
  // Warps without columns help to load the triangle.
  int64_t warps = std::max(ceil_div(plan->columns, COLUMNS), plan->n / 8);
  Grid grid = {unsigned(plan->batch * groups),
               unsigned(std::min<int64_t>(warps, MOST_WARPS) * WARP), shared_bytes(*plan)};
  return launch_with_shared(FOR_DTYPE(plan->dtype, substitute), grid, *queue, *plan, groups,
                            queue->fault);
}
