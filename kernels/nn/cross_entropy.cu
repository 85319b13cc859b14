// Cross-entropy in one pass over the logits each way. The threads with one threadIdx.y take a row.
#include <cfloat>

#include "kernels/common/fault.cuh"
#include "kernels/nn/block.cuh"
#include "kernels/nn/launchers.h"

namespace {

constexpr int THREADS = 256, AVERAGING_THREADS = 1024, IN_FLIGHT = 2;

// With 16-bit logits the exact exp would take longer than their memory does.
template <typename T> __device__ Compute<T> exponential(Compute<T> x) {
  if constexpr (sizeof(T) > 2) {
    return exp(x);
  } else {
    x *= float(M_LOG2E);
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
  }
}

template <typename T> struct Row {
  using V = Compute<T>;
  static constexpr int LANES = 16 / sizeof(T);
  const CrossEntropyPlan &plan;
  int64_t index, target; // the second counts from 0
  bool exists, counted;
  const T *logits;
  V kept, spread;

  __device__ explicit Row(const CrossEntropyPlan &plan_)
      : plan(plan_), index(int64_t{blockIdx.x} * blockDim.y + threadIdx.y),
        exists(index < plan.rows) {
    if (!exists) index = 0;
    target = class_of(&plan, index) - 1;
    counted = exists && is_counted(&plan, target + 1);
    logits = static_cast<const T *>(plan.logits) + index * plan.classes;
    kept = 1 - static_cast<V>(plan.smoothing);
    spread = static_cast<V>(plan.smoothing) / static_cast<V>(plan.classes);
  }

  __device__ V &saved(int statistic) const {
    return static_cast<V *>(plan.statistics)[statistic * plan.rows + index];
  }
  __device__ V weight(int64_t position) const {
    return plan.weight ? static_cast<const V *>(plan.weight)[position] : 1;
  }

  // Where the target lies in a pack, or -1.
  __device__ int target_lane(int64_t position, int lanes) const {
    uint64_t ahead = target - position;
    return ahead < static_cast<uint64_t>(lanes) ? static_cast<int>(ahead) : -1;
  }

  // Calls `visit(position, pack)`. A vocabulary is often odd, so a row may start anywhere: the
  // logits before its first 16-byte boundary and after its last come singly. A result has the same
  // boundaries unless the logits start off one, and then all come singly.
  template <typename Visit> __device__ void each(Visit visit) const {
    int64_t head = plan.classes;
    if (reinterpret_cast<uintptr_t>(plan.logits) % 16 == 0)
      head = min(head, -index * plan.classes & (LANES - 1));
    int64_t packed = (plan.classes - head) / LANES * LANES, end = head + packed,
            leap = blockDim.x * LANES;
#pragma unroll 1
    for (int64_t first = head + threadIdx.x * LANES; first < end; first += IN_FLIGHT * leap) {
      Loaded<T, LANES> packs[IN_FLIGHT];
#pragma unroll
      for (int nth = 0; nth < IN_FLIGHT; nth++)
        if (first + nth * leap < end) packs[nth] = load<LANES>(logits + first + nth * leap);
#pragma unroll
      for (int nth = 0; nth < IN_FLIGHT; nth++)
        if (first + nth * leap < end) visit(first + nth * leap, packs[nth]);
    }
#pragma unroll 1
    for (int64_t nth = threadIdx.x; nth < plan.classes - packed; nth += blockDim.x) {
      int64_t position = nth < head ? nth : nth + packed;
      visit(position, load<1>(logits + position));
    }
  }
};

template <typename T>
__global__ void __launch_bounds__(THREADS)
    measure_rows(const __grid_constant__ CrossEntropyPlan plan) {
  grid_dependency_wait();
  using V = Compute<T>;
  Row<T> row(plan);
  enum { EXPONENTIALS, WEIGHTS, EXCESS };
  // Finite, so that a pack of -∞ adds 0 and not NaN.
  V largest = sizeof(V) == sizeof(float) ? -FLT_MAX : -DBL_MAX, sums[3] = {};
  V logit = row.counted ? convert<V>(row.logits[row.target]) : 0;
  if (row.counted)
    row.each([&](int64_t position, auto x) {
      V before = largest, added = 0;
      for (int lane = 0; lane < x.lanes; lane++) largest = fmax(largest, x[lane]);
      V terms[decltype(x)::lanes];
      for (int lane = 0; lane < x.lanes; lane++) terms[lane] = exponential<T>(x[lane] - largest);
      if (int own = row.target_lane(position, x.lanes); __builtin_expect(own >= 0, 0))
        for (int lane = 0; lane < x.lanes; lane++) terms[lane] = lane == own ? 0 : terms[lane];
      for (V term : terms) added += term;
      sums[EXPONENTIALS] = sums[EXPONENTIALS] * exponential<T>(before - largest) + added;
      if (row.spread == 0) return;
      for (int lane = 0; lane < x.lanes; lane++) {
        V weight = row.weight(position + lane);
        sums[WEIGHTS] += weight;
        sums[EXCESS] += weight * (x[lane] - logit);
      }
    });
  V of_all[1] = {largest};
  reduce_along_x(of_all, [](V a, V b) { return fmax(a, b); });
  sums[EXPONENTIALS] *= exp(largest - of_all[0]);
  sum_along_x(sums);

  if (threadIdx.x > 0 || !row.exists) return;
  if (!row.counted) {
    for (int statistic = 0; statistic < ROW_STATISTICS; statistic++) row.saved(statistic) = 0;
    return;
  }
  V share = row.weight(row.target), log_sum = ENTROPY_LOG_SUM(sums[EXPONENTIALS], logit, of_all[0]),
    mass = ENTROPY_MASS(row.kept, share, row.spread, sums[WEIGHTS]);
  row.saved(ROW_LARGEST) = of_all[0];
  row.saved(ROW_LOG_SUM) = log_sum;
  row.saved(ROW_SHARE) = share;
  row.saved(ROW_MASS) = mass;
  row.saved(ROW_LOSS) = ENTROPY_LOSS(mass, logit, of_all[0], log_sum, row.spread, sums[EXCESS]);
}

// One block.
template <typename V>
__global__ void __launch_bounds__(AVERAGING_THREADS)
    average_rows(const __grid_constant__ CrossEntropyPlan plan, Fault *fault) {
  grid_dependency_wait();
  V *statistics = static_cast<V *>(plan.statistics);
  double sums[2] = {};
  int64_t wrong = 1; // a class that is out of range, if not 1
#pragma unroll 4
  for (int64_t row = threadIdx.x; row < plan.rows; row += blockDim.x) {
    sums[0] += statistics[ROW_LOSS * plan.rows + row];
    sums[1] += statistics[ROW_SHARE * plan.rows + row];
    int64_t target = class_of(&plan, row);
    if (!is_counted(&plan, target) && !is_ignored(&plan, target)) wrong = target;
  }
  if (wrong != 1) raise_fault(fault, FAULT_CLASS, wrong, plan.classes);
  sum_along_x(sums);
  if (threadIdx.x > 0) return;
  statistics[ROW_STATISTICS * plan.rows] = sums[1];
  *static_cast<V *>(plan.result) = sums[0] / sums[1];
}

template <typename T>
__global__ void __launch_bounds__(THREADS)
    differentiate_logits(const __grid_constant__ CrossEntropyPlan plan) {
  grid_dependency_wait();
  using V = Compute<T>;
  Row<T> row(plan);
  if (!row.exists) return;
  V scale = *static_cast<const V *>(plan.gradient) /
            static_cast<const V *>(plan.statistics)[ROW_STATISTICS * plan.rows];
  V largest = row.saved(ROW_LARGEST), log_sum = row.saved(ROW_LOG_SUM),
    share = row.saved(ROW_SHARE), mass = row.saved(ROW_MASS);
  T *result = static_cast<T *>(plan.result) + row.index * plan.classes;
  V factor = scale * mass;
  row.each([&](int64_t position, auto x) {
    constexpr int lanes = decltype(x)::lanes;
    auto probability = [&](int lane) {
      return exponential<T>(ENTROPY_LOG_PROBABILITY(x[lane], largest, log_sum));
    };
    int own = row.target_lane(position, lanes);
    if (row.counted && row.spread == 0 && own < 0)
      return store<lanes>(result + position, [&](int lane) { return factor * probability(lane); });
    store<lanes>(result + position, [&](int lane) {
      V wanted =
          ENTROPY_MASS(row.kept, lane == own ? share : 0, row.spread, row.weight(position + lane));
      return row.counted ? scale * ENTROPY_SLOPE(mass, probability(lane), wanted) : 0;
    });
  });
}

template <typename V>
__global__ void __launch_bounds__(THREADS)
    measure_binary(const __grid_constant__ BinaryEntropyPlan plan, Fault *fault) {
  grid_dependency_wait();
  for (int64_t i = int64_t{blockIdx.x} * THREADS + threadIdx.x; i < plan.count;
       i += int64_t{gridDim.x} * THREADS) {
    V x = static_cast<const V *>(plan.logits)[i], y = static_cast<const V *>(plan.targets)[i];
    if (!is_probability(y)) raise_fault(fault, FAULT_CHANCE, i + 1);
    static_cast<V *>(plan.losses)[i] = BINARY_ENTROPY(x, y);
  }
}

} // namespace

cudaError_t launch_binary_entropy(const BinaryEntropyPlan *plan, Fault *fault,
                                  cudaStream_t stream) {
  Grid grid = {static_cast<unsigned>(std::min<int64_t>(ceil_div(plan->count, THREADS), 1 << 16)),
               THREADS};
  return launch_dependent(plan->dtype == DTYPE_FLOAT64 ? measure_binary<double>
                                                       : measure_binary<float>,
                          grid, stream, *plan, fault);
}

cudaError_t launch_cross_entropy(const CrossEntropyPlan *plan, Fault *fault, cudaStream_t stream) {
  return with_float_dtype(plan->dtype, [&](auto tag) {
    using T = typename decltype(tag)::Type;
    unsigned width = power_of_2_for(ceil_div(plan->classes, Row<T>::LANES * IN_FLIGHT), THREADS);
    int64_t blocks = ceil_div(plan->rows, THREADS / width);
    Grid grid = {static_cast<unsigned>(std::min<int64_t>(blocks, UINT32_MAX)),
                 {width, THREADS / width}};
    if (plan->gradient) return launch_dependent(differentiate_logits<T>, grid, stream, *plan);
    cudaError_t error = launch_dependent(measure_rows<T>, grid, stream, *plan);
    if (error != cudaSuccess) return error;
    return launch_dependent(average_rows<Compute<T>>, {1, warps_for(plan->rows, AVERAGING_THREADS)},
                            stream, *plan, fault);
  });
}
