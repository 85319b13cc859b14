// Finding matrices that are singular or not finite, and what else follows from LU factors.
#include "kernels/linalg/matrix.cuh"

namespace {

__device__ double sum_over(int lanes, double value) {
  for (int bit = 1; bit < lanes; bit *= 2) value += __shfl_xor_sync(ALL_LANES, value, bit);
  return value;
}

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
__global__ void __launch_bounds__(GROUP_THREADS)
    examine_lu(const __grid_constant__ LuResultPlan plan, int lanes, float *doubts, Fault *fault) {
  Group group(lanes);
  int64_t index = group.job / plan.n;
  int k = int(group.job - index * plan.n);
  grid_dependency_wait();
  if (index >= plan.batch) return;
  Entries<T> lu(plan.lu, index);
  double cancelled = 0;
#pragma unroll 8
  for (int j = group.lane; j < k; j += lanes) cancelled += fabs(lu(k, j) * lu(j, k));
  cancelled = sum_over(lanes, cancelled);
  if (plan.order) {
    int origin = origin_of(plan.pivots + index * plan.n, k, group);
    if (group.lane == 0) plan.order[group.job] = origin + 1;
  } else if (k == 0) {
    write_determinant<T>(plan, index, group);
  }
  if (group.lane > 0) return;
  FaultKind kind = isfinite(cancelled) ? pivot_fault(plan.dtype, lu(k, k)) : FAULT_NOT_FINITE;
  if (plan.order) doubts[group.job] = pivot_doubt(&plan, lu(k, k), cancelled);
  if (plan.order && kind != FAULT_NONE) lu(k, k) = NAN;
  if (plan.order || kind != FAULT_SINGULAR) report_matrix(fault, kind, index, plan.batch);
}

constexpr int MOST_WEIGHERS = 512;

// For the whole block. `room` has space for x and y.
template <typename T>
__device__ bool is_noise(const LuResultPlan &plan, Entries<T> lu, int k, double *room) {
  __shared__ double partial[MOST_WEIGHERS / WARP][NULL_SUMS];
  double *x = room, *y = room + plan.n, variance = 0;
  if (threadIdx.x == 0) x[k] = y[k] = 1;
  for (int j = k - 1; j >= 0; j--) {
    __syncthreads();
    double sums[NULL_SUMS] = {}, pivot = lu(j, j);
#pragma unroll 4
    for (int m = j + 1 + threadIdx.x; m <= k; m += blockDim.x)
      add_null_terms(sums, lu(j, m) * x[m], lu(m, j) * y[m]);
#pragma unroll
    for (int i = 0; i < NULL_SUMS; i++) sums[i] = sum_over(WARP, sums[i]);
    if (own_lane() == 0) memcpy(partial[threadIdx.x / WARP], sums, sizeof sums);
    __syncthreads();
    if (threadIdx.x > 0) continue;
    for (unsigned warp = 1; warp < blockDim.x / WARP; warp++)
      for (int i = 0; i < NULL_SUMS; i++) sums[i] += partial[warp][i];
    x[j] = -sums[OF_X] / pivot, y[j] = -sums[OF_Y];
    variance += step_variance(sums);
  }
  return __syncthreads_or(threadIdx.x == 0 && pivot_is_noise(&plan, lu(k, k), variance));
}

// A block takes a few matrices, and seldom finds anything to do.
template <typename T>
__global__ void __launch_bounds__(MOST_WEIGHERS)
    weigh_pivots(const __grid_constant__ LuResultPlan plan, int together, const float *doubts,
                 double *room, Fault *fault) {
  __shared__ unsigned long long worst; // a doubt, and then its place
  int64_t first = int64_t(blockIdx.x) * together, end = min(first + together, plan.batch);
  grid_dependency_wait();
  bool has_doubt = false;
  for (int64_t i = first * plan.n + threadIdx.x; i < end * plan.n; i += blockDim.x)
    has_doubt |= doubts[i] > 0;
  if (!__syncthreads_or(has_doubt)) return;
  for (int64_t index = first; index < end; index++) {
    if (threadIdx.x == 0) worst = 0;
    __syncthreads();
    for (int k = threadIdx.x; k < plan.n; k += blockDim.x)
      if (float doubt = doubts[index * plan.n + k]; doubt > 0)
        atomicMax(&worst, uint64_t(__float_as_uint(doubt)) << 32 | k);
    __syncthreads();
    int k = int(uint32_t(worst)); // the first pivot is never in doubt
    Entries<T> lu(plan.lu, index);
    if (!__syncthreads_or(k) || !is_noise(plan, lu, k, room + blockIdx.x * 2 * plan.n)) continue;
    if (threadIdx.x > 0) continue;
    lu(k, k) = NAN;
    report_matrix(fault, FAULT_SINGULAR, index, plan.batch);
  }
}

// A group of lanes for each row.
template <typename T>
__global__ void __launch_bounds__(GROUP_THREADS)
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

int weighed_together(const LuResultPlan &plan) {
  return int(std::max<int64_t>(4 * WARP / plan.n, 1));
}

int64_t room_for_weighing(const LuResultPlan &plan) {
  return ceil_div(plan.batch, weighed_together(plan)) * 2 * plan.n;
}

} // namespace

size_t lu_result_scratch_bytes(const LuResultPlan *plan) {
  if (!plan->order) return 0;
  return room_for_weighing(*plan) * sizeof(double) + plan->batch * plan->n * sizeof(float);
}

cudaError_t launch_lu_result(const LuResultPlan *plan, const LinalgQueue *queue) {
  int lanes = plan->n <= (plan->batch > 64 ? 2 * WARP : 8) ? 1 : WARP;
  auto *room = static_cast<double *>(queue->scratch);
  float *doubts = room ? reinterpret_cast<float *>(room + room_for_weighing(*plan)) : nullptr;
  cudaError_t error =
      launch_dependent(FOR_DTYPE(plan->dtype, examine_lu), group_grid(plan->batch * plan->n, lanes),
                       queue->stream, *plan, lanes, doubts, queue->fault);
  if (error || !plan->order) return error;
  int together = weighed_together(*plan);
  Grid grid = {unsigned(ceil_div(plan->batch, together)),
               unsigned(std::min<int64_t>(ceil_div(plan->n, 4 * WARP) * WARP, MOST_WEIGHERS))};
  return launch_dependent(FOR_DTYPE(plan->dtype, weigh_pivots), grid, queue->stream, *plan,
                          together, doubts, room, queue->fault);
}

cudaError_t launch_finite(const FinitePlan *plan, const LinalgQueue *queue) {
  int lanes = lanes_for(ceil_div(plan->columns, 8));
  return launch_dependent(FOR_DTYPE(plan->dtype, examine_entries),
                          group_grid(plan->batch * plan->rows, lanes), queue->stream, *plan, lanes,
                          queue->fault);
}
