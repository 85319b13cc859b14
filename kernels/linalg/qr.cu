// Householder reflections of a panel. A warp has 32 rows, a column to a lane, so that one sum over
// the rows gives the column in hand its norm, and its products with all the others.
#include "kernels/linalg/team.cuh"

namespace {

template <typename T> struct Shared {
  Line<T> column[MOST_THREADS<T> / WARP];     // each warp's rows of the column in hand
  Line<T> partial[2][MOST_THREADS<T> / WARP]; // of each warp's rows, and of the messages it took
  Line<T> multiple;                           // of the reflection's vector, for each column
};

// Combines each lane's values over all the warps of the team, in a fixed order. Only each block's
// first warp gets the result. Combining with 0 must change nothing.
template <typename T, typename Combine>
__device__ T combine_all(Shared<T> &shared, const Team &team, int step, T value, Combine combine) {
  int lane = own_lane(), warp = threadIdx.x / WARP, warps = blockDim.x / WARP;
  auto in_block = [&](Line<T> *partial, int count) {
    partial[warp][lane] = value;
    __syncthreads();
    if (warp > 0) return;
    T sums[4] = {};
    for (int i = 0; i < count; i += 4)
#pragma unroll
      for (int k = 0; k < 4; k++)
        sums[k] = combine(sums[k], i + k < count ? partial[i + k][lane] : 0);
    value = combine(combine(sums[0], sums[1]), combine(sums[2], sums[3]));
  };
  in_block(shared.partial[0], warps);
  if (team.blocks == 1) return value;
  if (warp == 0) team.post(step, blockIdx.y, value);
  value = 0;
  for (int block = warp; block < team.blocks; block += warps)
    value = combine(value, team.receive<T>(step, block));
  in_block(shared.partial[1], min(warps, team.blocks));
  return value;
}

template <typename T>
__global__ void __launch_bounds__(MOST_THREADS<T>)
    reflect(const __grid_constant__ QrPlan plan, const __grid_constant__ Team team) {
  __shared__ Shared<T> shared;
  int lane = own_lane(), warp = threadIdx.x / WARP, width = int(plan.width);
  unsigned rows = plan.rows, start = blockIdx.y * blockDim.x + warp * WARP;
  unsigned stride = team.blocks * blockDim.x;
  // Otherwise each warp takes several sets of rows, which wait in v.
  bool is_resident = stride >= rows;
  int64_t index = team.first_matrix + blockIdx.x;
  Line<T> &x = shared.column[warp], a;

  auto each_row = [&](const Matrix &matrix, unsigned top, auto visit) {
    T *entry = &Entries<T>(matrix, index)(top, lane);
    int count = lane < width ? min(rows - top, WARP) : 0;
#pragma unroll
    for (int i = 0; i < WARP; i++, entry += matrix.leading) visit(i, i < count, entry);
  };
  auto load = [&](const Matrix &matrix, unsigned top) {
    each_row(matrix, top, [&](int i, bool exists, T *entry) { a[i] = exists ? *entry : 0; });
  };
  auto store = [&](unsigned top) {
    each_row(plan.v, top, [&](int i, bool exists, T *entry) {
      if (exists) *entry = a[i];
    });
  };
  // Gives every lane the part of column j that is under the diagonal.
  auto broadcast = [&](int j, unsigned top) {
    __syncwarp();
    if (lane == j) x = a;
    __syncwarp();
    if (top == 0 && lane <= j) x[lane] = 0;
    __syncwarp();
  };

  // Scaling a column by a power of two changes nothing but its part of r.
  grid_dependency_wait();
  T peak = 0;
  for (unsigned top = start; top < rows; top += stride) {
    load(plan.a, top);
#pragma unroll
    for (int i = 0; i < WARP; i++) peak = fmax(peak, fabs(a[i]));
  }
  peak = combine_all(shared, team, 0, peak, [](T p, T q) { return fmax(p, q); });
  int exponent = exponent_of(peak);
  if (warp == 0) shared.multiple[lane] = ldexp(T(1), -exponent);
  __syncthreads();

  // A vector is its column, with `head` on the diagonal, until the end divides it by that. The
  // first warp has these for the last reflection, and for its lanes' own.
  T head = 0, own_reciprocal = 0, own_diagonal = 0;
#pragma unroll 1
  for (int j = 0; j <= width; j++) {
    T sums[4] = {}, on_row = 0, multiple = shared.multiple[lane];
    for (unsigned top = start; top < rows; top += stride) {
      if (!is_resident) load(j == 0 ? plan.a : plan.v, top);
      if (j == 0) {
#pragma unroll
        for (int i = 0; i < WARP; i++) a[i] *= multiple;
      } else if (j < width) {
        if (!is_resident) broadcast(j - 1, top);
        if (top == 0 && lane == 0) x[j - 1] = head;
        __syncwarp();
#pragma unroll
        for (int i = 0; i < WARP; i++) a[i] = fma(-multiple, x[i], a[i]);
      } else {
        // The last reflection has no column to change, so `multiple` has the heads' reciprocals.
        if (top == 0) {
          T scale = ldexp(T(1), exponent);
          each_row(plan.a, 0, [&](int i, bool exists, T *entry) {
            if (exists && i <= lane) *entry = (i == lane ? own_diagonal : a[i]) * scale;
          });
        }
#pragma unroll
        for (int i = 0; i < WARP; i++)
          a[i] = top > 0 || i > lane ? a[i] * multiple : i == lane && multiple != 0;
      }
      if (!is_resident || j == width) store(top);
      if (j == width) continue;
      broadcast(j, top);
#pragma unroll
      for (int i = 0; i < WARP; i++) sums[i % 4] = fma(x[i], a[i], sums[i % 4]);
      if (top > 0) continue;
#pragma unroll
      for (int i = 0; i < WARP; i++) on_row = i == j ? a[i] : on_row;
      if (team.blocks > 1) team.post(j + 1, team.blocks, on_row);
    }
    if (j == width) break;

    T product = combine_all(shared, team, j + 1, (sums[0] + sums[1]) + (sums[2] + sums[3]),
                            [](T p, T q) { return p + q; });
    if (warp == 0) {
      if (blockIdx.y > 0) on_row = team.receive<T>(j + 1, team.blocks);
      T under = __shfl_sync(ALL_LANES, product, j), diagonal = __shfl_sync(ALL_LANES, on_row, j);
      // Smaller squares have lost bits, and are nothing beside a column whose peak was 1.
      bool reflects = under > (sizeof(T) == 4 ? FLT_MIN : DBL_MIN) / EPSILON<T>;
      T reflected = -copysign(sqrt(fma(diagonal, diagonal, under)), diagonal);
      head = reflects ? diagonal - reflected : 0;
      T half_square = reflects ? -reflected * head : 1;
      product = reflects ? fma(on_row, head, product) / half_square : 0;
      T reciprocal = reflects ? 1 / head : 0;
      if (lane == j) own_reciprocal = reciprocal, own_diagonal = reflects ? reflected : diagonal;
      shared.multiple[lane] = j == width - 1 ? own_reciprocal : lane > j ? product : 0;
      if (blockIdx.y == 0 && lane <= j)
        Entries<T>(plan.s, index)(lane, j) = lane < j   ? -product * reflected * own_reciprocal
                                             : reflects ? -reflected * reciprocal
                                                        : 1;
    }
    __syncthreads();
  }
}

Team team_for(const QrPlan &plan, const LinalgGpu &gpu) {
  return plan_team(plan.dtype, plan.batch, plan.rows, gpu);
}

} // namespace

size_t qr_scratch_bytes(const QrPlan *plan, LinalgGpu gpu) {
  return team_scratch_bytes(team_for(*plan, gpu), gpu);
}

cudaError_t launch_qr(const QrPlan *plan, const LinalgQueue *queue) {
  return launch_teams(FOR_DTYPE(plan->dtype, reflect), *plan, team_for(*plan, queue->gpu), *queue);
}
