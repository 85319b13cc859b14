// Gaussian elimination of a panel, a row to a thread. Rows stay in their threads' registers, and
// only change their positions.
#include "kernels/common/cp_async.cuh"
#include "kernels/linalg/team.cuh"

namespace {

constexpr unsigned OWNER_MASK = 1023;

// Orders the candidates for a pivot by their leading bits, which is near enough, and then by owner.
__device__ unsigned leading_bits(float value) { return __float_as_uint(value); }
__device__ unsigned leading_bits(double value) { return __double2hiint(value); }
template <typename T> __device__ unsigned key_of(T value, bool is_eligible, unsigned owner) {
  return (is_eligible ? (leading_bits(value) | 1U << 31) & ~OWNER_MASK : 0) | (OWNER_MASK - owner);
}

__device__ unsigned owner_of(unsigned key) { return OWNER_MASK - (key & OWNER_MASK); }

// Of keys from all the lanes of a warp.
__device__ unsigned highest(unsigned key) {
#if __CUDA_ARCH__ >= 800
  return __reduce_max_sync(ALL_LANES, key);
#else
  for (int bit = 1; bit < WARP; bit *= 2) key = max(key, __shfl_xor_sync(ALL_LANES, key, bit));
  return key;
#endif
}

// Exact where the quotient is, so that a repeated row leaves zeros. A pivot with no reciprocal has
// nothing under it to speak of.
template <typename T> __device__ T multiplier(T entry, T pivot, T reciprocal) {
  T factor = quotient(entry, pivot, reciprocal);
  return isfinite(reciprocal) ? factor : 0;
}

template <typename T> __device__ Entries<T> panel_of(const LuPlan &plan, int64_t index) {
  Entries<T> panel(plan.a, index);
  panel.data = &panel(plan.first, plan.first);
  return panel;
}

template <typename T> struct Candidate {
  Line<T> row;
  T reciprocal;
  unsigned position, key;
};

// A warp's shared memory. Steps use its two candidates in turn, so each needs only one barrier.
template <typename T> struct WarpRoom {
  Candidate<T> candidates[2];
  T rows[WARP][PANEL_COLUMNS + 1];
  T spacing[16 / sizeof(T)]; // puts the warps' keys in different banks
};

// Each thread has registers for a row.
template <typename T> constexpr int MOST_THREADS = 4096 / sizeof(T);

// Each step shifts a row by one, so that the column in hand is always its entry 0.
template <typename T>
__global__ void __launch_bounds__(MOST_THREADS<T>)
    eliminate(const __grid_constant__ LuPlan plan, const __grid_constant__ Team team) {
  unsigned lane = own_lane(), warp = threadIdx.x / WARP, warps = blockDim.x / WARP;
  unsigned rows = plan.rows - plan.first, width = plan.width;
  unsigned position = blockIdx.y * blockDim.x + threadIdx.x, top = position - lane;
  int64_t index = team.first_matrix + blockIdx.x;
  WarpRoom<T> *rooms = in_register(dynamic_shared<WarpRoom<T>>()), &room = rooms[warp];
  auto &exchange = *reinterpret_cast<Exchange<Candidate<T>> *>(rooms + warps);
  exchange.open(team);
  Entries<T> panel = panel_of<T>(plan, index);
  grid_dependency_wait();
#pragma unroll 8
  for (int i = 0; i < WARP; i++)
    copy_or_zero<sizeof(T)>(&room.rows[i][lane], &panel(top + i, lane),
                            top + i < rows && lane < width ? sizeof(T) : 0);
  commit_copies();
  await_copies<0>();
  __syncwarp();
  Line<T> a;
#pragma unroll
  for (int k = 0; k < PANEL_COLUMNS; k++) a[k] = room.rows[lane][k];

  unsigned own_pivot = 0;
#pragma unroll 1
  for (unsigned j = 0; j < width; j++) {
    unsigned key = key_of(a[0], position >= j && position < rows, threadIdx.x);
    T reciprocal = reciprocal_of(a[0]);
    if (key == highest(key)) room.candidates[j % 2] = {a, reciprocal, position, key};
    __syncthreads();
    key = highest(lane < warps ? rooms[lane].candidates[j % 2].key : 0);
    Candidate<T> *winner = &rooms[owner_of(key) / WARP].candidates[j % 2];
    if (team.blocks > 1) {
      Candidate<T> *of_blocks = exchange.share(team, int(j), *winner);
      key = 0;
#pragma unroll 1
      for (unsigned block = lane; block < team.blocks; block += WARP)
        key = max(key, (of_blocks[block].key | OWNER_MASK) - block);
      winner = &of_blocks[owner_of(highest(key))];
    }

    unsigned chosen = winner->position;
    if (lane == j) own_pivot = chosen;
    position = position == chosen ? j : position == j ? chosen : position;
    T factor = multiplier(position > j ? a[0] : 0, winner->row[0], winner->reciprocal);
    room.rows[lane][j] = position > j ? factor : a[0];
#pragma unroll
    for (int k = 1; k < PANEL_COLUMNS; k++) a[k - 1] = fma(-factor, winner->row[k], a[k]);
    a[PANEL_COLUMNS - 1] = 0;
  }

  if (threadIdx.x < width && blockIdx.y == 0)
    plan.pivots[index * plan.columns + plan.first + lane] = int(plan.first + own_pivot);
  __syncwarp();
#pragma unroll 8
  for (int i = 0; i < WARP; i++) {
    unsigned row = __shfl_sync(ALL_LANES, position, i);
    T entry = room.rows[i][lane], *place = &panel(row, lane);
    if (row < rows && lane < width) *place = entry;
  }
}

constexpr int SMALL = 16;

// A whole matrix of up to SMALL rows, in a few lanes.
template <typename T>
__global__ void __launch_bounds__(GROUP_THREADS)
    eliminate_small(const __grid_constant__ LuPlan plan, int lanes) {
  Group group(lanes);
  int width = int(plan.width), position = group.lane, own_pivot = 0;
  bool exists = group.job < plan.batch && position < plan.rows;
  Entries<T> matrix(plan.a, group.job);
  grid_dependency_wait();
  T a[SMALL];
#pragma unroll
  for (int k = 0; k < SMALL; k++) a[k] = exists && k < width ? matrix(position, k) : 0;
#pragma unroll
  for (int j = 0; j < SMALL && j < width; j++) {
    unsigned key = key_of(a[j], exists && position >= j, position * SMALL + group.lane);
#pragma unroll
    for (int bit = 1; bit < SMALL; bit *= 2)
      if (bit < lanes) key = max(key, __shfl_xor_sync(ALL_LANES, key, bit));
    int owner = owner_of(key), winner = owner % SMALL, chosen = owner / SMALL;
    if (group.lane == j) own_pivot = chosen;
    position = position == chosen ? j : position == j ? chosen : position;
    T pivot = __shfl_sync(ALL_LANES, a[j], winner, lanes), factor = 0;
    if (position > j) a[j] = factor = multiplier(a[j], pivot, reciprocal_of(pivot));
#pragma unroll
    for (int k = j + 1; k < SMALL && (k % 4 || k < width); k++)
      a[k] = fma(-factor, __shfl_sync(ALL_LANES, a[k], winner, lanes), a[k]);
  }
  if (exists && group.lane < width) plan.pivots[group.job * width + group.lane] = own_pivot;
#pragma unroll
  for (int k = 0; k < SMALL; k++)
    if (exists && k < width) matrix(position, k) = a[k];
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
    atomicMax(&best[j], key);
    __syncthreads();
    if (best[j] == key) {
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

template <typename T>
constexpr TeamNeeds NEEDS = {MOST_THREADS<T>, sizeof(WarpRoom<T>), sizeof(Candidate<T>)};

Team team_for(const LuPlan &plan, const LinalgGpu &gpu) {
  return plan_team(FOR_DTYPE(plan.dtype, NEEDS), plan.batch, plan.rows - plan.first, gpu);
}

} // namespace

size_t lu_scratch_bytes(const LuPlan *plan, LinalgGpu gpu) {
  return team_scratch_bytes(team_for(*plan, gpu), FOR_DTYPE(plan->dtype, NEEDS), gpu);
}

cudaError_t launch_lu(const LuPlan *plan, const LinalgQueue *queue) {
  if (plan->rows <= SMALL) {
    int lanes = lanes_for(plan->rows);
    return launch_dependent(FOR_DTYPE(plan->dtype, eliminate_small), group_grid(plan->batch, lanes),
                            queue->stream, *plan, lanes);
  }
  Team team = team_for(*plan, queue->gpu);
  cudaError_t error =
      int64_t(team.blocks) * team.threads >= plan->rows - plan->first
          ? launch_teams(FOR_DTYPE(plan->dtype, eliminate), *plan, team,
                         FOR_DTYPE(plan->dtype, NEEDS), *queue)
          : launch_dependent(FOR_DTYPE(plan->dtype, eliminate_in_memory),
                             {unsigned(plan->batch), unsigned(team.threads)}, queue->stream, *plan);
  auto groups = unsigned(ceil_div(plan->columns, WARP) - 1);
  if (error || groups == 0) return error;
  return launch_dependent(FOR_DTYPE(plan->dtype, swap_rows),
                          {unsigned(plan->batch * groups), SWAP_WARPS * WARP}, queue->stream, *plan,
                          groups);
}
