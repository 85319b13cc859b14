// Finding matrices that are singular or not finite, and what else follows from LU factors.
#include "kernels/linalg/matrix.cuh"

namespace {

constexpr int THREADS = 256;

// The neighbouring lanes that share a job. All of a warp's groups keep in step.
struct Group {
  int size, lane;
  int64_t job;

  __device__ explicit Group(int lanes) : size(lanes) {
    lane = threadIdx.x & (lanes - 1);
    job = (int64_t(blockIdx.x) * THREADS + threadIdx.x) >> (__ffs(lanes) - 1);
  }
};

// The row of the matrix that ended as row k, found by undoing the swaps.
__device__ int origin_of(const int32_t *pivots, int k, Group group) {
  int row = pivots[k];
  if (group.size == 1) {
    for (int j = k - 1; j >= 0; j--) row = pivots[j] == row ? j : row;
    return row;
  }
#pragma unroll 4
  for (int start = k / WARP * WARP; start >= 0; start -= WARP) {
    int pivot = start + group.lane < k ? pivots[start + group.lane] : -1;
    for (unsigned earlier = ALL_LANES, found;
         (found = __ballot_sync(ALL_LANES, pivot == row) & earlier);) {
      int last = 31 - __clz(found);
      row = start + last, earlier = (1U << last) - 1;
    }
  }
  return row;
}

template <typename T>
__device__ void write_determinant(const LuResultPlan &plan, int64_t index, Group group) {
  Entries<T> lu(plan.lu, index);
  WideProduct product = {1};
  for (int64_t j = group.lane; j < plan.n; j += group.size)
    product = wide_multiply(product, plan.pivots[index * plan.n + j] == j ? lu(j, j) : -lu(j, j));
  for (int bit = 1; bit < group.size; bit *= 2) {
    product.exponent += __shfl_xor_sync(ALL_LANES, product.exponent, bit);
    double other = __shfl_xor_sync(ALL_LANES, product.fraction, bit);
    product = wide_multiply(product, other);
  }
  for (int part = group.lane; part < DETERMINANT_PARTS; part += group.size)
    static_cast<T *>(plan.determinant)[part * plan.batch + index] = determinant_part(product, part);
}

// A thread or a warp for each pivot.
template <typename T>
__global__ void __launch_bounds__(THREADS)
    examine_lu(const __grid_constant__ LuResultPlan plan, int lanes, Fault *fault) {
  Group group(lanes);
  int64_t index = group.job / plan.n;
  int k = int(group.job - index * plan.n);
  grid_dependency_wait();
  if (index >= plan.batch) return;
  Entries<T> lu(plan.lu, index);
  double cancelled = 0;
#pragma unroll 8
  for (int j = group.lane; j < k; j += lanes) cancelled += fabs(lu(k, j) * lu(j, k));
  for (int bit = 1; bit < lanes; bit *= 2) cancelled += __shfl_xor_sync(ALL_LANES, cancelled, bit);
  if (plan.order) {
    int origin = origin_of(plan.pivots + index * plan.n, k, group);
    if (group.lane == 0) plan.order[group.job] = origin + 1;
  } else if (k == 0) {
    write_determinant<T>(plan, index, group);
  }
  if (group.lane > 0) return;
  FaultKind kind = pivot_fault(plan.dtype, lu(k, k), cancelled);
  if (plan.order && kind != FAULT_NONE) lu(k, k) = NAN;
  if (plan.order || kind != FAULT_SINGULAR) report_matrix(fault, kind, index, plan.batch);
}

// A group of lanes for each row.
template <typename T>
__global__ void __launch_bounds__(THREADS)
    examine_entries(const __grid_constant__ FinitePlan plan, int lanes, Fault *fault) {
  Group group(lanes);
  int64_t index = group.job / plan.rows;
  grid_dependency_wait();
  if (index >= plan.batch) return;
  T *row = &Entries<T>(plan.a, index)(group.job - index * plan.rows, 0);
  bool finite = true;
#pragma unroll 8
  for (int64_t j = group.lane; j < plan.columns; j += lanes) finite &= isfinite(row[j]);
  if (finite) return;
  for (int64_t j = group.lane; j < plan.columns; j += lanes) row[j] = isfinite(row[j]) ? row[j] : 0;
  report_matrix(fault, FAULT_NOT_FINITE, index, plan.batch);
}

Grid grid_for(int64_t jobs, int lanes) {
  return {unsigned(ceil_div(jobs * lanes, THREADS)), THREADS};
}

} // namespace

cudaError_t launch_lu_result(const LuResultPlan *plan, const LinalgQueue *queue) {
  int lanes = plan->n <= (plan->batch > 64 ? 2 * WARP : 8) ? 1 : WARP;
  return launch_dependent(FOR_DTYPE(plan->dtype, examine_lu),
                          grid_for(plan->batch * plan->n, lanes), queue->stream, *plan, lanes,
                          queue->fault);
}

cudaError_t launch_finite(const FinitePlan *plan, const LinalgQueue *queue) {
  int lanes = 1;
  while (lanes < THREADS && 8 * lanes < plan->columns) lanes *= 2;
  return launch_dependent(FOR_DTYPE(plan->dtype, examine_entries),
                          grid_for(plan->batch * plan->rows, lanes), queue->stream, *plan, lanes,
                          queue->fault);
}
