// Householder reflections of a panel. A warp has 32 rows, a column to a lane, so that one sum over
// the rows gives the column in hand its norm, and its products with all the others.
#include "kernels/linalg/team.cuh"

namespace {

constexpr int MOST_THREADS = 512;

// For each column: its product with the column in hand, and its entry in that one's diagonal row.
template <typename T> struct Products { Line<T> sums, on_row; };

// A warp's shared memory.
template <typename T> struct WarpRoom {
  Line<T> column; // its rows of the column in hand
  Products<T> products;
  Line<T> factors; // in the first warp's: one for each column, for all the warps
};

// Combines each lane's values over all the warps of the team, in a fixed order, and hands on the
// first block's `on_row`. Only each block's first warp gets them. Combining with 0 must change
// nothing.
template <typename T, typename Combine>
__device__ T combine_all(WarpRoom<T> *rooms, const Team &team, int step, T value, T &on_row,
                         Combine combine) {
  int lane = own_lane(), warp = threadIdx.x / WARP, warps = blockDim.x / WARP;
  auto combined = [&](int count, auto part) {
    T parts[4] = {};
#pragma unroll 1
    for (int first = 0; first < count; first += 8)
#pragma unroll
      for (int i = 0; i < 8; i++)
        if (first + i < count) parts[i % 4] = combine(parts[i % 4], part(first + i));
    return combine(combine(parts[0], parts[1]), combine(parts[2], parts[3]));
  };
  Products<T> &own = rooms[warp].products;
  own.sums[lane] = value;
  __syncthreads();
  if (warp == 0) value = combined(warps, [&](int i) { return rooms[i].products.sums[lane]; });
  if (team.blocks == 1) return value;
  if (warp == 0) own.sums[lane] = value, own.on_row[lane] = on_row;
  __syncwarp();
  Products<T> *of_blocks =
      reinterpret_cast<Exchange<Products<T>> *>(rooms + warps)->share(team, step, own);
  if (warp > 0) return 0;
  on_row = of_blocks[0].on_row[lane];
  return combined(team.blocks, [&](int i) { return of_blocks[i].sums[lane]; });
}

// Registers cannot be indexed.
template <int COUNT = WARP, int FIRST = 0, typename T> __device__ T entry_of(Line<T> &line, int i) {
  if constexpr (COUNT == 1) {
    return line[FIRST];
  } else {
    T low = entry_of<COUNT / 2, FIRST>(line, i),
      high = entry_of<COUNT / 2, FIRST + COUNT / 2>(line, i);
    return i & COUNT / 2 ? high : low;
  }
}

// The reflection of a column, whose vector is the column with `head` on the diagonal.
template <typename T> struct Reflection {
  T diagonal, head, over_head, over_diagonal; // the last three are 0 if it changes nothing

  __device__ Reflection(T on_diagonal, T squares_under) {
    // Smaller squares have lost bits, and are nothing beside a column whose peak was 1.
    bool reflects = isfinite(squares_under) &&
                    squares_under > (sizeof(T) == 4 ? FLT_MIN : DBL_MIN) / EPSILON<T>;
    T square = reflects ? fma(on_diagonal, on_diagonal, squares_under) : 1,
      over_norm = rsqrt(square);
    T norm = square * over_norm;
    norm = fma(fma(-norm, norm, square), over_norm / 2, norm);
    over_norm = fma(fma(-norm, over_norm, T(1)), over_norm, over_norm);
    T sum = on_diagonal + copysign(norm, on_diagonal), over_sum = normal_reciprocal(sum);
    diagonal = reflects ? -copysign(norm, on_diagonal) : on_diagonal;
    over_diagonal = reflects ? -copysign(over_norm, on_diagonal) : 0;
    head = reflects ? sum : 0, over_head = reflects ? over_sum : 0;
  }
};

// Unless the rows are resident, each warp takes several sets of them, which wait in v.
template <typename T, bool IS_RESIDENT>
__global__ void __launch_bounds__(MOST_THREADS)
    reflect(const __grid_constant__ QrPlan plan, const __grid_constant__ Team team) {
  int lane = own_lane(), warp = threadIdx.x / WARP, width = int(plan.width);
  unsigned rows = plan.rows, start = blockIdx.y * blockDim.x + warp * WARP;
  int64_t index = team.first_matrix + blockIdx.x;
  WarpRoom<T> *rooms = in_register(dynamic_shared<WarpRoom<T>>());
  reinterpret_cast<Exchange<Products<T>> *>(rooms + blockDim.x / WARP)->open(team);
  Line<T> &x = rooms[warp].column, a;
  T &factor = rooms[0].factors[lane];

  auto each_set = [&](auto visit) {
    if constexpr (IS_RESIDENT)
      visit(start);
    else
      for (unsigned top = start; top < rows; top += team.blocks * blockDim.x) visit(top);
  };
  auto each_row = [&](const Matrix &matrix, unsigned top, int count, auto visit) {
    T *entry = &Entries<T>(matrix, index)(top, lane);
    count = lane < width ? min(int(rows - top), count) : 0;
#pragma unroll
    for (int i = 0; i < WARP; i++, entry += matrix.leading) visit(i, i < count, entry);
  };
  auto load = [&](const Matrix &matrix, unsigned top) {
    each_row(matrix, top, WARP, [&](int i, bool exists, T *entry) { a[i] = exists ? *entry : 0; });
  };
  auto store = [&](const Matrix &matrix, unsigned top, int count, auto value) {
    each_row(matrix, top, count, [&](int i, bool exists, T *entry) {
      T stored = value(i);
      if (exists) *entry = stored;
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
  T peak = 0, on_row = 0;
  each_set([&](unsigned top) {
    load(plan.a, top);
#pragma unroll
    for (int i = 0; i < WARP; i++) peak = fmax(peak, fabs(a[i]));
  });
  peak = combine_all(rooms, team, 0, peak, on_row, [](T p, T q) { return fmax(p, q); });
  int exponent = exponent_of(peak);
  if (warp == 0) factor = ldexp(T(1), -exponent);
  __syncthreads();
  if constexpr (IS_RESIDENT) {
#pragma unroll
    for (int i = 0; i < WARP; i++) a[i] *= factor;
  }

  // The first warp keeps the last reflection's head, and the lanes' own reflections.
  T head = 0, own_over_head = 0, own_diagonal = 0, *s = &Entries<T>(plan.s, index)(lane, 0);
#pragma unroll 1
  for (int j = 0; j < width; j++) {
    T sums[4] = {}, multiple = factor;
    each_set([&](unsigned top) {
      if (!IS_RESIDENT) load(j == 0 ? plan.a : plan.v, top);
      if (j > 0) {
        if (!IS_RESIDENT) broadcast(j - 1, top);
        if (top == 0 && lane == 0) x[j - 1] = head;
        __syncwarp();
#pragma unroll
        for (int i = 0; i < WARP; i++) a[i] = fma(-multiple, x[i], a[i]);
      }
      if constexpr (!IS_RESIDENT) {
#pragma unroll
        for (int i = 0; i < WARP; i++) a[i] *= j == 0 ? multiple : 1;
        store(plan.v, top, WARP, [&](int i) { return a[i]; });
      }
      broadcast(j, top);
#pragma unroll
      for (int i = 0; i < WARP; i++) sums[i % 4] = fma(x[i], a[i], sums[i % 4]);
      if (top == 0) on_row = entry_of(a, j);
    });
    T product = combine_all(rooms, team, j + 1, (sums[0] + sums[1]) + (sums[2] + sums[3]), on_row,
                            [](T p, T q) { return p + q; });
    if (warp == 0) {
      Reflection<T> h(__shfl_sync(ALL_LANES, on_row, j), __shfl_sync(ALL_LANES, product, j));
      head = h.head;
      product = fma(product, h.over_head, on_row); // with the vector whose head is 1
      if (lane == j) own_over_head = h.over_head, own_diagonal = h.diagonal;
      // The last reflection has no column to change.
      factor = j == width - 1          ? own_over_head
               : lane > j && head != 0 ? -product * h.over_diagonal
                                       : 0;
      T in_s = lane < j ? product * own_over_head : -h.diagonal * h.over_head;
      if (blockIdx.y == 0 && lane <= j) s[j] = head != 0 ? in_s : lane == j;
    }
    __syncthreads();
  }

  T over_head = factor, scale = ldexp(T(1), exponent);
  each_set([&](unsigned top) {
    if (!IS_RESIDENT) load(plan.v, top);
    if (top == 0)
      store(plan.a, 0, lane + 1, [&](int i) { return (i == lane ? own_diagonal : a[i]) * scale; });
    int diagonal = top == 0 ? lane : -1;
    store(plan.v, top, WARP,
          [&](int i) { return i > diagonal ? a[i] * over_head : i == diagonal && over_head != 0; });
  });
}

template <typename T> constexpr auto reflect_resident = reflect<T, true>;
template <typename T> constexpr auto reflect_in_turns = reflect<T, false>;

template <typename T>
constexpr TeamNeeds NEEDS = {MOST_THREADS, sizeof(WarpRoom<T>), sizeof(Products<T>)};

Team team_for(const QrPlan &plan, const LinalgGpu &gpu) {
  return plan_team(FOR_DTYPE(plan.dtype, NEEDS), plan.batch, plan.rows, gpu);
}

} // namespace

size_t qr_scratch_bytes(const QrPlan *plan, LinalgGpu gpu) {
  return team_scratch_bytes(team_for(*plan, gpu), FOR_DTYPE(plan->dtype, NEEDS), gpu);
}

cudaError_t launch_qr(const QrPlan *plan, const LinalgQueue *queue) {
  Team team = team_for(*plan, queue->gpu);
  return launch_teams(int64_t(team.blocks) * team.threads >= plan->rows
                          ? FOR_DTYPE(plan->dtype, reflect_resident)
                          : FOR_DTYPE(plan->dtype, reflect_in_turns),
                      *plan, team, FOR_DTYPE(plan->dtype, NEEDS), *queue);
}
