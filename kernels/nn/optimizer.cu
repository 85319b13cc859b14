// An optimizer's work on many tensors in one launch. Their table is a kernel parameter, so nothing
// has to be uploaded, and a CUDA graph keeps it.
#include "kernels/common/retry.h"
#include "kernels/nn/block.cuh"
#include "kernels/nn/launchers.h"

namespace {

constexpr int THREADS = 256, PER_BLOCK = 4096, TOTALLING_THREADS = 1024;

struct Table {
  OptimizerPlan plan;
  uint32_t first_block[MOST_TENSORS] = {}, blocks = 0;

  explicit Table(const OptimizerPlan &given) : plan(given) {
    for (int i = 0; i < plan.count; i++) {
      first_block[i] = blocks;
      blocks += static_cast<uint32_t>(ceil_div(plan.entries[i].count, PER_BLOCK));
    }
  }
};
static_assert(sizeof(Table) + sizeof(void *) <= 4096, "the limit before CUDA 12.1");

// A block's part of one tensor.
template <typename T> struct Part {
  static constexpr int LANES = 16 / sizeof(Compute<T>);
  OptimizerEntry entry;
  int64_t start;

  __device__ explicit Part(const Table &table) {
    int low = 0;
    for (int high = table.plan.count; high - low > 1;) {
      int middle = (low + high) / 2;
      (table.first_block[middle] <= blockIdx.x ? low : high) = middle;
    }
    entry = table.plan.entries[low];
    start = int64_t{blockIdx.x - table.first_block[low]} * PER_BLOCK;
  }

  __device__ T *values() const { return static_cast<T *>(entry.values); }

  // Calls `visit(position, lanes)` for packs as far as they go, and then for single elements.
  template <typename Visit> __device__ void each(Visit visit) const {
    int count = static_cast<int>(min(int64_t{PER_BLOCK}, entry.count - start));
    auto addresses =
        reinterpret_cast<uintptr_t>(entry.values) | reinterpret_cast<uintptr_t>(entry.gradient);
    int packed = addresses % (LANES * sizeof(T)) == 0 ? count / LANES * LANES : 0;
#pragma unroll 1
    for (int at = threadIdx.x * LANES; at < packed; at += THREADS * LANES)
      visit(start + at, std::integral_constant<int, LANES>{});
#pragma unroll 1
    for (int at = packed + threadIdx.x; at < count; at += THREADS)
      visit(start + at, std::integral_constant<int, 1>{});
  }
};

// One block, with a thread for each tensor.
template <typename V>
__global__ void begin_steps(const __grid_constant__ OptimizerPlan plan,
                            const volatile Fault *fault) {
  grid_dependency_wait();
  bool skips = __syncthreads_or(threadIdx.x == 0 && fault->raised);
  if (threadIdx.x >= plan.count) return;
  V *state = static_cast<V *>(plan.entries[threadIdx.x].state);
  if (skips) {
    state[STATE_SKIPS] = 1;
    return;
  }
  double header[STATE_FIELDS];
  begin_step(&plan.settings, *plan.scalar, state[STATE_STEPS], header);
  for (int field = 0; field < STATE_FIELDS; field++) state[field] = static_cast<V>(header[field]);
}

template <typename T>
__global__ void __launch_bounds__(THREADS) update(const __grid_constant__ Table table) {
  using V = Compute<T>;
  Part<T> part(table);
  Rule rule = table.plan.settings.rule;
  int moments = moment_count(rule);
  V *state = static_cast<V *>(part.entry.state), header[STATE_FIELDS];
  grid_dependency_wait();
  for (int field = 0; field < STATE_FIELDS; field++) header[field] = state[field];
  if (header[STATE_SKIPS] != 0) return;
  part.each([&](int64_t at, auto width) {
    constexpr int lanes = decltype(width)::value;
    V *firsts = state + moment_offset(part.entry.count, 0) + at,
      *seconds = state + moment_offset(part.entry.count, 1) + at;
    auto values = load<lanes>(part.values() + at),
         slopes = load<lanes>(static_cast<const T *>(part.entry.gradient) + at);
    Loaded<V, lanes> old_first = {}, old_second = {};
    if (moments > 0) old_first = load<lanes>(firsts);
    if (moments > 1) old_second = load<lanes>(seconds);
    V first[lanes], second[lanes];
    store<lanes>(part.values() + at, [&](int lane) {
      first[lane] = old_first[lane];
      second[lane] = old_second[lane];
      if constexpr (std::is_same_v<V, double>)
        return updated_double(rule, header, values[lane], slopes[lane], first + lane,
                              second + lane);
      else
        return updated_float(rule, header, values[lane], slopes[lane], first + lane, second + lane);
    });
    if (moments > 0) store<lanes>(firsts, [&](int lane) { return first[lane]; });
    if (moments > 1) store<lanes>(seconds, [&](int lane) { return second[lane]; });
  });
}

template <typename T>
__global__ void __launch_bounds__(THREADS)
    sum_squares(const __grid_constant__ Table table, double *partials) {
  Part<T> part(table);
  grid_dependency_wait();
  // A float's square can overflow one, or vanish in it.
  double sum[1] = {};
  part.each([&](int64_t at, auto width) {
    auto values = load<decltype(width)::value>(part.values() + at);
    for (int lane = 0; lane < values.lanes; lane++)
      sum[0] += static_cast<double>(values[lane]) * values[lane];
  });
  sum_along_x(sum);
  if (threadIdx.x == 0) partials[blockIdx.x] = sum[0];
}

// One block.
__global__ void __launch_bounds__(TOTALLING_THREADS)
    add_partials(const double *partials, uint32_t count, double *total) {
  grid_dependency_wait();
  double sum[1] = {};
#pragma unroll 8
  for (uint32_t nth = threadIdx.x; nth < count; nth += blockDim.x) sum[0] += partials[nth];
  sum_along_x(sum);
  if (threadIdx.x == 0) *total += sum[0];
}

template <typename T>
__global__ void __launch_bounds__(THREADS) clip(const __grid_constant__ Table table) {
  Part<T> part(table);
  grid_dependency_wait();
  __shared__ Compute<T> factor;
  if (threadIdx.x == 0)
    factor = static_cast<Compute<T>>(clip_factor(*table.plan.scalar, table.plan.settings.limit));
  __syncthreads();
  if (factor == 1) return;
  part.each([&](int64_t at, auto width) {
    constexpr int lanes = decltype(width)::value;
    auto values = load<lanes>(part.values() + at);
    store<lanes>(part.values() + at, [&](int lane) { return values[lane] * factor; });
  });
}

} // namespace

size_t optimizer_scratch_bytes(const OptimizerPlan *plan) {
  return plan->settings.rule == RULE_SQUARES ? Table(*plan).blocks * sizeof(double) : 0;
}

cudaError_t launch_optimizer(const OptimizerPlan *plan, void *scratch, const Fault *fault,
                             cudaStream_t stream) {
  Table table(*plan);
  Grid grid = {table.blocks, THREADS};
  return with_float_dtype(plan->dtype, [&](auto tag) {
    using T = typename decltype(tag)::Type;
    if (plan->settings.rule == RULE_CLIP) return launch_dependent(clip<T>, grid, stream, table);
    if (plan->settings.rule == RULE_SQUARES) {
      auto *partials = static_cast<double *>(scratch);
      cudaError_t error = launch_dependent(sum_squares<T>, grid, stream, table, partials);
      if (error != cudaSuccess) return error;
      return launch_dependent(add_partials, {1, warps_for(table.blocks, TOTALLING_THREADS)}, stream,
                              partials, table.blocks, plan->scalar);
    }
    cudaError_t error = launch_dependent(
        begin_steps<Compute<T>>, {1, warps_for(plan->count, THREADS)}, stream, *plan, fault);
    return error == cudaSuccess ? without_retry(launch_dependent(update<T>, grid, stream, table))
                                : error;
  });
}
