// Eigenvalues and singular values of small matrices, by two-sided Jacobi rotations in shared
// memory. A round pairs up all the indices, and each thread rotates one 2×2 block.
#include "kernels/linalg/matrix.cuh"

namespace {

constexpr int MOST_SWEEPS = 60, MOST_PAIRS = LARGEST_JACOBI / 2;

template <typename T> struct alignas(2 * sizeof(T)) Rotation {
  T cosine, sine;

  __device__ void apply(T &p, T &q) const {
    T former = p;
    p = fma(cosine, p, -sine * q), q = fma(cosine, q, sine * former);
  }
  // Hundreds of rotations would add up the error in a length that is only nearly 1.
  __device__ Rotation normalized() const {
    T half_error = fma(-sine, sine, fma(-cosine, cosine, T(1))) / 2;
    return {fma(cosine, half_error, cosine), fma(sine, half_error, sine)};
  }
};

// The rotations of the rows and of the columns that make [a b; c d] diagonal, unless it is already.
template <typename T>
__device__ bool diagonalize(T a, T b, T c, T d, bool is_symmetric, T floor, Rotation<T> &left,
                            Rotation<T> &right) {
  left = right = {1, 0};
  if (is_symmetric) b = c = (b + c) / 2;
  T negligible = EPSILON<T> / 2 * fmax(fmax(fabs(a), fabs(d)), floor);
  if (!(fmax(fabs(b), fabs(c)) > negligible)) return false;
  if (fabs(b - c) > negligible / 8) {
    T scale = copysign(rsqrt(fma(a + d, a + d, (b - c) * (b - c))), a + d);
    left = {(a + d) * scale, (b - c) * scale};
    left.apply(a, c), left.apply(b, d);
  }
  T gap = d - a, twice = b + c;
  if (fabs(twice) > negligible / 8) {
    T scale = rsqrt(fma(gap, gap, twice * twice)), square = fma(fabs(gap), scale, T(1)) / 2;
    T secant = rsqrt(square);
    right = Rotation<T>{square * secant, twice * copysign(scale, gap) * secant / 2}.normalized();
  }
  right.apply(left.cosine, left.sine);
  if (!is_symmetric) left = left.normalized();
  return true;
}

// Of each matrix: a, v, perhaps u, and two rotations for each pair. An odd size gets a last index
// of zeros.
__host__ __device__ int shared_entries(int pairs, bool is_symmetric) {
  return (is_symmetric ? 2 : 3) * 2 * pairs * (2 * pairs + 1) + 4 * pairs;
}

// The block is pairs × pairs × matrices.
template <typename T>
__global__ void __launch_bounds__(MOST_PAIRS *MOST_PAIRS)
    rotate(const __grid_constant__ SpectrumPlan plan, int pairs, Fault *fault) {
  int x = threadIdx.x % pairs, y = threadIdx.x / pairs % pairs,
      local = threadIdx.x / (pairs * pairs);
  int n = int(plan.n), size = 2 * pairs, pitch = size + 1, own = y * pairs + x;
  int64_t index = int64_t(blockIdx.x) * (blockDim.x / (pairs * pairs)) + local;
  bool is_symmetric = !plan.u, exists = index < plan.batch;
  auto *lefts = reinterpret_cast<Rotation<T> *>(dynamic_shared<T>() +
                                                local * shared_entries(pairs, is_symmetric));
  auto *rights = lefts + pairs;
  T *spare = reinterpret_cast<T *>(lefts), *a = spare + 2 * size, *v = a + size * pitch,
    *u = v + size * pitch;
  auto each_entry = [&](auto visit) {
#pragma unroll
    for (int i = 0; i < 4; i++) visit(y + i / 2 * pairs, x + i % 2 * pairs);
  };

  grid_dependency_wait();
  const T *given = static_cast<T *>(plan.a) + index * n * n;
  each_entry([&](int row, int column) {
    int at = is_symmetric && row > column ? column * n + row : row * n + column;
    a[row * pitch + column] = exists && row < n && column < n ? given[at] : 0;
    v[row * pitch + column] = row == column;
    if (!is_symmetric) u[row * pitch + column] = row == column;
  });
  __syncthreads();
  T peak = 0;
  for (int row = own; row < size; row += pairs * pairs) {
    for (int column = 0; column < size; column++) peak = fmax(peak, fabs(a[row * pitch + column]));
    spare[row] = peak;
  }
  __syncthreads();
  for (int row = 0; row < size; row++) peak = fmax(peak, spare[row]);
  int exponent = exponent_of(peak);
  each_entry([&](int row, int column) { a[row * pitch + column] *= ldexp(T(1), -exponent); });
  __syncthreads();

  // A round-robin tournament, in which the last index stays and the others go round.
  int last = size - 1;
  auto pair_of = [&](int pair, int round, int &p, int &q) {
    p = round + pair - (round + pair >= last ? last : 0);
    q = pair == 0 ? last : round - pair + (round < pair ? last : 0);
  };
  for (int sweep = 1;; sweep++) {
    bool has_rotated = false;
    for (int round = 0; round < last; round++) {
      int p, q, r, s;
      pair_of(x, round, p, q), pair_of(y, round, r, s);
      bool rotates =
          y == 0 && diagonalize(a[p * pitch + p], a[p * pitch + q], a[q * pitch + p],
                                a[q * pitch + q], is_symmetric, T(1) / size, lefts[x], rights[x]);
      has_rotated |= rotates;
      if (!__syncthreads_or(rotates)) continue;
      Rotation<T> of_rows = lefts[y], of_columns = rights[x];
      T *upper = a + r * pitch, *lower = a + s * pitch;
      T block[] = {upper[p], upper[q], lower[p], lower[q]};
      of_rows.apply(block[0], block[2]), of_rows.apply(block[1], block[3]);
      of_columns.apply(block[0], block[1]), of_columns.apply(block[2], block[3]);
      if (x == y && (of_rows.sine != 0 || of_columns.sine != 0)) block[1] = block[2] = 0;
      upper[p] = block[0], upper[q] = block[1], lower[p] = block[2], lower[q] = block[3];
      auto accumulate = [&](T *vectors, Rotation<T> rotation) {
        upper = vectors + y * pitch, lower = upper + pairs * pitch;
        T rows[] = {upper[p], upper[q], lower[p], lower[q]};
        rotation.apply(rows[0], rows[1]), rotation.apply(rows[2], rows[3]);
        upper[p] = rows[0], upper[q] = rows[1], lower[p] = rows[2], lower[q] = rows[3];
      };
      accumulate(v, of_columns);
      if (!is_symmetric) accumulate(u, lefts[x]);
      __syncthreads();
    }
    if (!__syncthreads_or(has_rotated)) break;
    if (sweep < MOST_SWEEPS) continue;
    if (has_rotated) report_matrix(fault, FAULT_UNCONVERGED, index, plan.batch);
    break;
  }

  auto *sorted = reinterpret_cast<int *>(spare); // the index that each place takes
  auto key = [&](int i) { return is_symmetric ? a[i * pitch + i] : -fabs(a[i * pitch + i]); };
  for (int i = own; i < n && exists; i += pairs * pairs) {
    int place = 0;
    for (int k = 0; k < n; k++) place += key(k) < key(i) || (key(k) == key(i) && k < i);
    sorted[place] = i;
    static_cast<T *>(plan.values)[index * n + place] =
        ldexp(is_symmetric ? key(i) : -key(i), exponent);
  }
  __syncthreads();
  each_entry([&](int row, int column) {
    if (!exists || row >= n || column >= n) return;
    int64_t at = (index * n + row) * n + column;
    static_cast<T *>(plan.vt)[at] = v[column * pitch + sorted[row]];
    if (is_symmetric) return;
    int k = sorted[column];
    static_cast<T *>(plan.u)[at] = a[k * pitch + k] < 0 ? -u[row * pitch + k] : u[row * pitch + k];
  });
}

int pairs_of(const SpectrumPlan &plan) { return int(ceil_div(plan.n, 2)); }

size_t shared_bytes(const SpectrumPlan &plan) {
  return shared_entries(pairs_of(plan), !plan.u) * dtype_size(plan.dtype);
}

} // namespace

bool jacobi_fits(const SpectrumPlan *plan, LinalgGpu gpu) {
  return plan->n <= LARGEST_JACOBI && shared_bytes(*plan) <= size_t(gpu.shared_bytes);
}

cudaError_t launch_jacobi(const SpectrumPlan *plan, const LinalgQueue *queue) {
  int pairs = pairs_of(*plan), together = std::max(WARP / (pairs * pairs), 1);
  Grid grid = {unsigned(ceil_div(plan->batch, together)), unsigned(together * pairs * pairs),
               together * shared_bytes(*plan)};
  return launch_with_shared(FOR_DTYPE(plan->dtype, rotate), grid, *queue, *plan, pairs,
                            queue->fault);
}
