// Gaussian elimination of a panel, a row to a thread. Rows stay in their threads' registers, and
// only change their numbers. Each step rotates a row by one, so that the column in hand is always
// entry 0.
#include "kernels/linalg/team.cuh"

namespace {

constexpr unsigned OWNER_MASK = 1023;

// Orders the candidates for a pivot by their leading bits, which is near enough, and then by owner.
__device__ unsigned leading_bits(float value) { return __float_as_uint(value); }
__device__ unsigned leading_bits(double value) { return __double2hiint(value); }
template <typename T> __device__ unsigned key_of(T value, bool is_eligible, unsigned owner) {
  return (is_eligible ? (leading_bits(value) | 1U << 31) & ~OWNER_MASK : 0) | (OWNER_MASK - owner);
}

// The owner of the highest key in the block. `best` was 0.
__device__ unsigned elect(unsigned *best, unsigned key) {
#if __CUDA_ARCH__ >= 800
  key = __reduce_max_sync(ALL_LANES, key);
  if (own_lane() == 0)
#endif
    atomicMax(best, key);
  __syncthreads();
  return OWNER_MASK - (*best & OWNER_MASK);
}

// Of the 32×32 matrix that a warp holds.
template <typename T> __device__ void transpose(Line<T> &a) {
#pragma unroll
  for (int bit = 1; bit < WARP; bit *= 2) {
    bool is_high = own_lane() & bit;
#pragma unroll
    for (int i = 0; i < WARP; i++) {
      if (i & bit) continue;
      T got = __shfl_xor_sync(ALL_LANES, is_high ? a[i] : a[i + bit], bit);
      a[i] = is_high ? got : a[i], a[i + bit] = is_high ? a[i + bit] : got;
    }
  }
}

template <typename T> __device__ Entries<T> panel_of(const LuPlan &plan, int64_t index) {
  Entries<T> panel(plan.a, index);
  panel.data = &panel(plan.first, plan.first);
  return panel;
}

template <typename T>
__global__ void __launch_bounds__(MOST_THREADS<T>)
    eliminate(const __grid_constant__ LuPlan plan, const __grid_constant__ Team team) {
  __shared__ unsigned best[2][PANEL_COLUMNS], pivot_position;
  __shared__ Line<T> pivot_row;
  unsigned lane = own_lane(), warp = threadIdx.x / WARP, warps = blockDim.x / WARP;
  unsigned rows = plan.rows - plan.first, width = plan.width;
  unsigned position = blockIdx.y * blockDim.x + threadIdx.x;
  int64_t index = team.first_matrix + blockIdx.x;
  Entries<T> panel = panel_of<T>(plan, index);
  if (warp == 0) best[0][lane] = best[1][lane] = 0;
  grid_dependency_wait();
  Line<T> a;
#pragma unroll
  for (int i = 0; i < WARP; i++)
    a[i] = position - lane + i < rows && lane < width ? panel(position - lane + i, lane) : 0;
  transpose(a);
  __syncthreads();

#pragma unroll 1
  for (unsigned j = 0; j < width; j++) {
    unsigned winner =
        elect(&best[0][j], key_of(a[0], position >= j && position < rows, threadIdx.x));
    if (warp == winner / WARP) {
      if (threadIdx.x == winner) pivot_row = a, pivot_position = position;
      __syncwarp();
      if (lane + j >= WARP) pivot_row[lane] = 0; // the columns that are done
      if (team.blocks > 1) team.post(j, blockIdx.y, pivot_row[lane], pivot_position);
    }
    if (team.blocks > 1) {
      unsigned key = 0, held_position = 0, held_block = ~0U;
      T held = 0;
      for (unsigned block = warp; block < team.blocks; block += warps) {
        unsigned at = 0;
        T entry = team.receive<T>(j, block, &at);
        unsigned other = key_of(__shfl_sync(ALL_LANES, entry, 0), at >= j && at < rows, block);
        if (other > key) key = other, held = entry, held_position = at, held_block = block;
      }
      if (elect(&best[1][j], key) == held_block) {
        pivot_row[lane] = held;
        if (lane == 0) pivot_position = held_position;
      }
    }
    __syncthreads();

    unsigned chosen = pivot_position;
    if (threadIdx.x == 0 && blockIdx.y == 0)
      plan.pivots[index * plan.columns + plan.first + j] = int(plan.first + chosen);
    position = position == chosen ? j : position == j ? chosen : position;
    T pivot = pivot_row[0], factor = 0, done = a[0];
    if (position > j && done != 0 && pivot != 0) done = factor = done / pivot;
#pragma unroll
    for (int k = 1; k < WARP; k++) a[k - 1] = fma(-factor, pivot_row[k], a[k]);
    a[WARP - 1] = done;
  }

  transpose(a);
  unsigned column = (lane + width) % WARP;
#pragma unroll
  for (int i = 0; i < WARP; i++) {
    unsigned row = __shfl_sync(ALL_LANES, position, i);
    if (row < rows && column < width) panel(row, column) = a[i];
  }
}

// For a panel with more rows than the GPU has threads: one block works in global memory.
template <typename T>
__global__ void __launch_bounds__(MOST_THREADS<T>)
    eliminate_in_memory(const __grid_constant__ LuPlan plan) {
  __shared__ unsigned best[PANEL_COLUMNS], pivot_position;
  int64_t rows = plan.rows - plan.first, lane = own_lane(), warp = threadIdx.x / WARP;
  Entries<T> panel = panel_of<T>(plan, blockIdx.x);
  if (warp == 0) best[lane] = 0;
  grid_dependency_wait();
  __syncthreads();
  for (int j = 0; j < plan.width; j++) {
    unsigned key = 0, position = 0;
    for (int64_t i = j + threadIdx.x; i < rows; i += blockDim.x) {
      unsigned other = key_of(panel(i, j), true, threadIdx.x);
      if (other > key) key = other, position = i;
    }
    if (elect(&best[j], key) == threadIdx.x) {
      pivot_position = position;
      plan.pivots[blockIdx.x * plan.columns + plan.first + j] = int(plan.first + position);
    }
    __syncthreads();
    if (threadIdx.x < plan.width) {
      T former = panel(j, lane);
      panel(j, lane) = panel(pivot_position, lane), panel(pivot_position, lane) = former;
    }
    __syncthreads();
    bool changes = lane >= j && lane < plan.width;
    T pivot = panel(j, j), above = changes ? panel(j, lane) : 0;
    for (int64_t i = j + 1 + warp; i < rows && pivot != 0; i += blockDim.x / WARP) {
      T entry = changes ? panel(i, lane) : 0, factor = __shfl_sync(ALL_LANES, entry, j) / pivot;
      if (changes) panel(i, lane) = lane == j ? factor : fma(-factor, above, entry);
    }
    __syncthreads();
  }
}

constexpr int SWAP_WARPS = 8, ROWS_PER_WARP = 2 * PANEL_COLUMNS / SWAP_WARPS;

// Does all of a panel's swaps at once, in 32 other columns. They move its top rows and its pivots'.
template <typename T>
__global__ void __launch_bounds__(SWAP_WARPS *WARP)
    swap_rows(const __grid_constant__ LuPlan plan, unsigned groups) {
  __shared__ int from[2 * PANEL_COLUMNS], to[2 * PANEL_COLUMNS];
  int first = int(plan.first), width = int(plan.width), lane = own_lane();
  int64_t index = blockIdx.x / groups, column = blockIdx.x % groups * WARP + lane;
  if (column >= first) column += WARP;
  Entries<T> a(plan.a, index);
  grid_dependency_wait();
  if (threadIdx.x < 2 * WARP) {
    int pivot = lane < width ? plan.pivots[index * plan.columns + first + lane] : first + lane;
    int row = to[threadIdx.x] = threadIdx.x < WARP ? first + lane : pivot;
#pragma unroll
    for (int j = WARP - 1; j >= 0; j--) {
      int other = __shfl_sync(ALL_LANES, pivot, j);
      row = row == first + j ? other : row == other ? first + j : row;
    }
    from[threadIdx.x] = row;
  }
  __syncthreads();
  T held[ROWS_PER_WARP];
  int own = threadIdx.x / WARP * ROWS_PER_WARP;
  auto moves = [&](int i) { return column < plan.columns && from[own + i] != to[own + i]; };
#pragma unroll
  for (int i = 0; i < ROWS_PER_WARP; i++) held[i] = moves(i) ? a(from[own + i], column) : 0;
  __syncthreads();
#pragma unroll
  for (int i = 0; i < ROWS_PER_WARP; i++)
    if (moves(i)) a(to[own + i], column) = held[i];
}

Team team_for(const LuPlan &plan, const LinalgGpu &gpu) {
  return plan_team(plan.dtype, plan.batch, plan.rows - plan.first, gpu);
}

} // namespace

size_t lu_scratch_bytes(const LuPlan *plan, LinalgGpu gpu) {
  return team_scratch_bytes(team_for(*plan, gpu), gpu);
}

cudaError_t launch_lu(const LuPlan *plan, const LinalgQueue *queue) {
  Team team = team_for(*plan, queue->gpu);
  cudaError_t error =
      int64_t(team.blocks) * team.threads >= plan->rows - plan->first
          ? launch_teams(FOR_DTYPE(plan->dtype, eliminate), *plan, team, *queue)
          : launch_dependent(FOR_DTYPE(plan->dtype, eliminate_in_memory),
                             {unsigned(plan->batch), unsigned(team.threads)}, queue->stream, *plan);
  auto groups = unsigned(ceil_div(plan->columns, WARP) - 1);
  if (error || groups == 0) return error;
  return launch_dependent(FOR_DTYPE(plan->dtype, swap_rows),
                          {unsigned(plan->batch * groups), SWAP_WARPS * WARP}, queue->stream, *plan,
                          groups);
}
