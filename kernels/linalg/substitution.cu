// Solving with a triangle. A lane has a row of b, and passes it on by a shuffle once it is solved.
// An upper triangle is turned end for end.
#include "kernels/common/cp_async.cuh"
#include "kernels/linalg/matrix.cuh"

namespace {

// A block has up to 128 rows, and each of its warps one column or several. The triangle passes
// through shared memory in slabs of 32 columns, which are square tiles stored by columns.
constexpr int MOST_TILES = LARGEST_TRIANGLE / WARP, WARPS = 8, SEVERAL = 4, STAGES = 3;
constexpr int PITCH = WARP + 1, TILE = WARP * PITCH;

template <typename T> struct Strided {
  T *data;
  int64_t down, across;
  bool transposed;

  __device__ Strided(const Matrix &matrix, int64_t index) {
    data = Entries<T>(matrix, index).data, transposed = matrix.transposed;
    down = transposed ? 1 : matrix.leading, across = transposed ? matrix.leading : 1;
  }
  __device__ void reverse_rows(int64_t n) { data += (n - 1) * down, down = -down; }
  __device__ void reverse_columns(int64_t n) { data += (n - 1) * across, across = -across; }
  __device__ T &operator()(int64_t row, int64_t column) const {
    return data[row * down + column * across];
  }

  // Calls visit(row in the tile, column in the tile, entry), with lanes side by side in memory.
  template <typename Visit> __device__ void each_in_tile(int top, int left, Visit visit) const {
    int warp = threadIdx.x / WARP, lane = own_lane();
    int row = transposed ? lane : warp, column = transposed ? warp : lane;
    T *entry = &(*this)(top + row, left + column);
#pragma unroll
    for (int i = 0; i < WARP / WARPS; i++, entry += WARPS * (transposed ? across : down))
      visit(transposed ? row : row + i * WARPS, transposed ? column + i * WARPS : column, entry);
  }
};

template <typename T> struct Problem {
  Strided<T> triangle, b;

  __device__ Problem(const SubstitutionPlan &plan, int64_t index)
      : triangle(plan.triangle, index), b(plan.b, index) {
    if (!plan.form.upper) return;
    triangle.reverse_rows(plan.n), triangle.reverse_columns(plan.n), b.reverse_rows(plan.n);
  }
};

// A triangle of up to 32 rows, read in place. A few lanes take each column of each matrix.
template <typename T>
__global__ void __launch_bounds__(WARPS *WARP)
    substitute_small(const __grid_constant__ SubstitutionPlan plan, int lanes, Fault *fault) {
  Group group(lanes);
  int64_t index = group.job / plan.columns, column = group.job - index * plan.columns;
  int n = int(plan.n), row = index < plan.batch && group.lane < n ? group.lane : -1;
  Problem<T> problem(plan, index);
  grid_dependency_wait();
  T x = row >= 0 ? problem.b(row, column) : 0, sum = 0;
  T pivot = row >= 0 && !plan.form.unit ? problem.triangle(row, row) : 1, reciprocal = 1 / pivot;
  const T *entry = &problem.triangle(row, 0);
  for (int start = 0; start < n; start += 4) {
    T factors[4];
#pragma unroll
    for (int i = 0; i < 4; i++, entry += problem.triangle.across)
      factors[i] = row > start + i ? *entry : 0;
#pragma unroll
    for (int i = 0; i < 4; i++) {
      T solved = __shfl_sync(ALL_LANES, (x - sum) * reciprocal, start + i, lanes);
      if (row > start + i) sum = fma(factors[i], solved, sum);
    }
  }
  if (row >= 0) problem.b(row, column) = quotient(x - sum, pivot, reciprocal);
  if (plan.form.checked) report_matrix(fault, pivot_fault(plan.dtype, pivot), index, plan.batch);
}

// Where a triangle has several blocks of rows, each block leaves its part of x in the mail for
// those under it. All bits of the mail are 1 at first, and so are those of the count of started
// blocks.
template <typename T> struct Mail {
  using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  static constexpr Bits EMPTY = ~Bits(0);

  __device__ static void post(void *mail, int64_t at, T value) {
    Bits bits;
    memcpy(&bits, &value, sizeof bits);
    static_cast<volatile Bits *>(mail)[at + 1] = bits == EMPTY ? bits - 1 : bits; // another NaN
  }
  __device__ static Bits look(void *mail, int64_t at) {
    return static_cast<volatile Bits *>(mail)[at + 1];
  }
  __device__ static T await(void *mail, int64_t at, Bits seen) {
    while (seen == EMPTY) seen = look(mail, at);
    T value;
    memcpy(&value, &seen, sizeof value);
    return value;
  }
};

__host__ __device__ int tiles_of(int64_t rows) {
  return rows < LARGEST_TRIANGLE ? int(ceil_div(rows, WARP)) : MOST_TILES;
}

template <typename T, int COLUMNS, int TILES>
__global__ void __launch_bounds__(WARPS *WARP, 2 * MOST_TILES / TILES)
    substitute(const __grid_constant__ SubstitutionPlan plan, unsigned groups, void *mail,
               Fault *fault) {
  unsigned job = blockIdx.x, jobs = unsigned(plan.batch) * groups;
  grid_dependency_wait();
  // Blocks take the rows in the order in which they start, so that none waits for a later one.
  if (mail) {
    if (threadIdx.x == 0)
      *dynamic_shared<unsigned>() = atomicAdd(static_cast<unsigned *>(mail), 1) + 1;
    __syncthreads();
    job = *dynamic_shared<unsigned>();
    __syncthreads();
  }
  int n = int(plan.n), top = job / jobs * LARGEST_TRIANGLE, index = job % jobs / groups;
  int first = job % groups * WARPS * COLUMNS, columns = int(plan.columns) - first;
  int tiles = tiles_of(n - top), lane = own_lane(), own = threadIdx.x / WARP * COLUMNS;
  columns = min(columns, WARPS * COLUMNS);
  Problem<T> problem(plan, index);
  T *staged = dynamic_shared<T>(), *triangle = staged + tiles * TILE;
  T *ring = triangle + tiles * (tiles + 1) / 2 * TILE;

  auto load_slab = [&](T *slab, int from, int left) {
    for (int i = from; i < tiles; i++, slab += TILE)
      problem.triangle.each_in_tile(top + i * WARP, left, [&](int row, int column, T *entry) {
        int at = top + i * WARP + row;
        copy_or_zero<sizeof(T)>(slab + column * PITCH + row, entry,
                                at < n && left + column <= at ? sizeof(T) : 0);
      });
    return slab;
  };
  auto each_of_b = [&](auto visit) {
    for (int i = 0; i < tiles; i++)
      problem.b.each_in_tile(top + i * WARP, first, [&](int row, int column, T *entry) {
        visit(staged + i * TILE + column * PITCH + row, entry,
              top + i * WARP + row < n && column < columns);
      });
  };
  each_of_b([&](T *shared, T *entry, bool exists) {
    copy_or_zero<sizeof(T)>(shared, entry, exists ? sizeof(T) : 0);
  });
  T *slab = triangle;
  for (int k = 0; k < tiles; k++) slab = load_slab(slab, k, top + k * WARP);

  // What a slab takes from the tiles from `from` on is summed apart, which keeps the errors small.
  T taken[TILES][COLUMNS] = {}, solved[COLUMNS];
  auto take = [&](const T *entries, int from, int steps, auto after_step) {
    T sums[TILES][COLUMNS] = {};
#pragma unroll 1
    for (int start = 0; start < steps; start += 8, entries += 8 * PITCH)
#pragma unroll
      for (int step = 0; step < 8; step++) {
        T passed[COLUMNS];
#pragma unroll
        for (int c = 0; c < COLUMNS; c++)
          passed[c] = __shfl_sync(ALL_LANES, solved[c], start + step);
        after_step(start + step, passed);
#pragma unroll
        for (int i = from; i < TILES; i++) {
          T factor = i < tiles ? entries[(i - from) * TILE + step * PITCH] : 0;
#pragma unroll
          for (int c = 0; c < COLUMNS; c++) sums[i][c] = fma(factor, passed[c], sums[i][c]);
        }
      }
#pragma unroll
    for (int i = from; i < TILES; i++)
#pragma unroll
      for (int c = 0; c < COLUMNS; c++) taken[i][c] += sums[i][c];
  };
  int64_t mailed = (int64_t(index) * plan.columns + first + own) * n + lane;

  typename Mail<T>::Bits seen[COLUMNS];
#pragma unroll
  for (int c = 0; c < COLUMNS; c++) seen[c] = Mail<T>::EMPTY;
  for (int k = 1 - STAGES; TILES == MOST_TILES && top > 0 && k * WARP < top; k++) {
    await_copies<STAGES - 2>();
    __syncthreads();
    int next = k + STAGES - 1;
    if (next * WARP < top) load_slab(ring + next % STAGES * tiles * TILE, 0, next * WARP);
    commit_copies();
    if (k < 0 || own >= columns) continue;
#pragma unroll
    for (int c = 0; c < COLUMNS; c++) {
      int64_t at = mailed + int64_t(c) * n + int64_t(k) * WARP;
      solved[c] = own + c < columns ? Mail<T>::await(mail, at, seen[c]) : 0;
      if (own + c < columns && (k + 1) * WARP < top) seen[c] = Mail<T>::look(mail, at + WARP);
    }
    take(ring + k % STAGES * tiles * TILE + lane, 0, WARP, [](int, T *) {});
  }
  commit_copies();
  await_copies<0>();
  __syncthreads();

  slab = triangle + lane;
  FaultKind kind = FAULT_NONE;
#pragma unroll
  for (int k = 0; k < TILES; slab += (tiles - k++) * TILE) {
    if (k >= tiles || own >= columns) break;
    int rows = min(n - top - k * WARP, WARP);
    T *own_b = staged + k * TILE + own * PITCH + lane;
    T pivot = lane < rows && !plan.form.unit ? slab[lane * PITCH] : 1, reciprocal = 1 / pivot;
#pragma unroll
    for (int c = 0; c < COLUMNS; c++)
      solved[c] = quotient(own_b[c * PITCH] - taken[k][c], pivot, reciprocal);
    // Each row is divided by its pivot beforehand, so that the chain has only a shuffle and an fma.
    take(slab + TILE, k + 1, rows, [&](int step, T *passed) {
      T factor = slab[step * PITCH] * reciprocal;
#pragma unroll
      for (int c = 0; c < COLUMNS; c++)
        if (lane > step) solved[c] = fma(-factor, passed[c], solved[c]);
    });
#pragma unroll
    for (int c = 0; c < COLUMNS; c++) {
      own_b[c * PITCH] = solved[c];
      if (TILES == MOST_TILES && n - top > LARGEST_TRIANGLE && own + c < columns)
        Mail<T>::post(mail, mailed + int64_t(c) * n + top + k * WARP, solved[c]);
    }
    if (plan.form.checked && kind == FAULT_NONE) kind = pivot_fault(plan.dtype, pivot);
  }
  if (first + own == 0) report_matrix(fault, kind, index, plan.batch);
  __syncthreads();
  each_of_b([&](T *shared, T *entry, bool exists) {
    if (exists) *entry = *shared;
  });
}

template <typename T> constexpr auto substitute_one = substitute<T, 1, MOST_TILES>;
template <typename T> constexpr auto substitute_several = substitute<T, SEVERAL, MOST_TILES>;
template <typename T> constexpr auto substitute_short = substitute<T, SEVERAL, MOST_TILES / 2>;

bool is_chained(const SubstitutionPlan &plan) { return plan.n > LARGEST_TRIANGLE; }

size_t shared_bytes(const SubstitutionPlan &plan) {
  int tiles = tiles_of(plan.n);
  return size_t(tiles * (tiles + 3) / 2 + (is_chained(plan) ? STAGES * MOST_TILES : 0)) * TILE *
         dtype_size(plan.dtype);
}

} // namespace

// Past a point, products are quicker at the work between the blocks of a chain.
bool substitution_fits(const SubstitutionPlan *plan, LinalgGpu gpu) {
  double work = double(plan->batch) * double(plan->columns) * double(plan->n) * double(plan->n);
  bool pays = !is_chained(*plan) || plan->columns <= WARPS || work <= 1.5e8;
  return pays && shared_bytes(*plan) <= size_t(gpu.shared_bytes);
}

size_t substitution_scratch_bytes(const SubstitutionPlan *plan) {
  return is_chained(*plan) ? (plan->batch * plan->columns * plan->n + 1) * dtype_size(plan->dtype)
                           : 0;
}

cudaError_t launch_substitution(const SubstitutionPlan *plan, const LinalgQueue *queue) {
  // A block costs the same however little of its tiles is filled.
  if (plan->n <= 8 || (plan->n <= WARP && plan->columns <= (plan->n <= 16 ? 16 : 4))) {
    int lanes = lanes_for(plan->n);
    return launch_dependent(FOR_DTYPE(plan->dtype, substitute_small),
                            group_grid(plan->batch * plan->columns, lanes), queue->stream, *plan,
                            lanes, queue->fault);
  }
  int64_t down = plan->batch * ceil_div(plan->n, LARGEST_TRIANGLE);
  int resident =
      std::min(int(queue->gpu.shared_bytes / shared_bytes(*plan)), 2) * queue->gpu.multiprocessors;
  bool several = plan->columns > WARPS && down * ceil_div(plan->columns, WARPS) > resident;
  auto kernel = !several                         ? FOR_DTYPE(plan->dtype, substitute_one)
                : plan->n > LARGEST_TRIANGLE / 2 ? FOR_DTYPE(plan->dtype, substitute_several)
                                                 : FOR_DTYPE(plan->dtype, substitute_short);
  auto groups = unsigned(ceil_div(plan->columns, several ? SEVERAL * WARPS : WARPS));
  void *mail = is_chained(*plan) ? queue->scratch : nullptr;
  cudaError_t error =
      mail ? cudaMemsetAsync(mail, 0xff, substitution_scratch_bytes(plan), queue->stream)
           : cudaSuccess;
  if (error) return error;
  return launch_with_shared(kernel, {unsigned(down * groups), WARPS * WARP, shared_bytes(*plan)},
                            *queue, *plan, groups, mail, queue->fault);
}
