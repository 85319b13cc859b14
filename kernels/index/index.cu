// Gathering and scattering, a thread for each element of the walk. Of the threads whose indices are
// equal, one alone writes: the last to scatter, and the first to add.
#include "kernels/common/element.cuh"
#include "kernels/common/fault.cuh"
#include "kernels/common/walk.cuh"
#include "kernels/index/launchers.h"

namespace {

constexpr int WIDEST = sizeof(uint4);

struct Indexing {
  Indexer<MAX_OPERANDS> indexer;
  IndexOp op;
  bool wide_indices;
  int64_t count, size, length, step[AT_POSITION];
  void *target;
  const void *source, *indices;
  const int64_t *origin;
  Fault *fault;

  Indexing(const IndexPlan &plan, Fault *fault_)
      : indexer(plan.walk), op(plan.op), wide_indices(plan.index_dtype == DTYPE_INT64),
        count(plan.walk.count), size(plan.size),
        length(plan.length), step{plan.step[0], plan.step[1], plan.step[2]},
        target(plan.walk.data[AT_TARGET]), source(plan.walk.data[AT_SOURCE]),
        indices(plan.walk.data[AT_INDEX]), origin(plan.origin), fault(fault_) {}
};

// A thread's element, and the line along the dimension that it lies on.
struct Line {
  const Indexing &job;
  int64_t start[MAX_OPERANDS], position, index;

  __device__ explicit Line(const Indexing &job_) : job(job_) {
    job.indexer.locate(walk_item(), start);
    position = start[AT_POSITION];
    for (int i = 0; i < AT_POSITION; i++) start[i] -= position * job.step[i];
    index = index_at(position);
  }

  __device__ int64_t offset(int operand, int64_t at) const {
    return start[operand] + at * job.step[operand];
  }
  __device__ int64_t index_at(int64_t at) const {
    return job.wide_indices ? static_cast<const int64_t *>(job.indices)[offset(AT_INDEX, at)]
                            : static_cast<const int32_t *>(job.indices)[offset(AT_INDEX, at)];
  }
  template <typename T> __device__ T &target(int64_t at, int64_t aside = 0) const {
    return static_cast<T *>(job.target)[offset(AT_TARGET, at) + aside];
  }
  template <typename T> __device__ const T &source(int64_t at, int64_t aside = 0) const {
    return static_cast<const T *>(job.source)[offset(AT_SOURCE, at) + aside];
  }
  // The position that a sorted index came from.
  __device__ int64_t origin(int64_t at) const { return job.origin[offset(AT_INDEX, at)] - 1; }

  __device__ bool check_range() const {
    bool in_range = index >= 1 && index <= job.size;
    if (!in_range) raise_fault(job.fault, FAULT_INDEX, index, job.size);
    return in_range;
  }

  // With no early exit, so that the loads overlap. Only short lines are searched.
  template <typename Index> __device__ bool repeats_among(int64_t begin, int count) const {
    const Index *next = static_cast<const Index *>(job.indices) + offset(AT_INDEX, begin);
    bool found = false;
#pragma unroll 8
    for (; count > 0; count--, next += job.step[AT_INDEX]) found |= *next == index;
    return found;
  }
  __device__ bool repeats_in(int64_t begin, int64_t end) const {
    return job.wide_indices ? repeats_among<int64_t>(begin, end - begin)
                            : repeats_among<int32_t>(begin, end - begin);
  }
  __device__ bool is_first() const {
    return !repeats_in(job.origin && position > 0 ? position - 1 : 0, position);
  }
  __device__ bool is_last() const {
    return !repeats_in(position + 1, job.origin ? min(position + 2, job.length) : job.length);
  }

  // Where this run of sorted indices ends.
  __device__ int64_t end_of_run() const {
    int64_t last = position;
    for (int64_t leap = 1; leap > 0;) {
      bool lands = last + leap < job.length && index_at(last + leap) == index;
      if (lands) last += leap;
      leap = lands ? leap * 2 : leap / 2;
    }
    return last + 1;
  }
};

// A thread moves this many units that share its index, these distances apart.
struct Burst {
  static constexpr int LONGEST = 4;
  int units = 1;
  int64_t target_gap = 0, source_gap = 0;
};

// Only a scatter pays, in registers, for the search for duplicates.
template <typename Unit, bool Scatters>
__global__ void __launch_bounds__(WALK_THREADS)
    move(const __grid_constant__ Indexing job, Burst burst, Unit value) {
  grid_dependency_wait();
  if (walk_item() >= job.count) return;
  Line line(job);
  bool in_range = line.check_range();
  int64_t indexed = in_range ? line.index - 1 : 0, to = indexed, from = line.position;
  if (job.op == INDEX_GATHER) {
    to = line.position;
    from = indexed;
  } else if (!in_range || (Scatters && !line.is_last())) {
    return;
  } else if (Scatters && job.origin) {
    from = line.origin(from);
  }
  // A gather's value is 0, which is what a bad index gives.
  bool reads = in_range && job.op != INDEX_FILL;
  Unit units[Burst::LONGEST];
  for (int i = 0; i < Burst::LONGEST; i++)
    units[i] = reads && i < burst.units ? line.source<Unit>(from, i * burst.source_gap) : value;
  for (int i = 0; i < Burst::LONGEST; i++)
    if (i < burst.units) line.target<Unit>(to, i * burst.target_gap) = units[i];
}

__device__ void prefetch(const void *address) { asm volatile("prefetch.L2 [%0];" ::"l"(address)); }

template <typename T, int Lanes>
__global__ void __launch_bounds__(WALK_THREADS) add_in_order(const __grid_constant__ Indexing job) {
  grid_dependency_wait();
  using Unit = Pack<T, Lanes>;
  if (walk_item() >= job.count) return;
  Line line(job);
  if (!line.check_range() || !line.is_first()) return;

  Unit total = line.target<Unit>(line.index - 1);
  std::conditional_t<is_integer<T>, unsigned, Compute<T>> sum[Lanes];
  for (int i = 0; i < Lanes; i++) sum[i] = convert<Compute<T>>(total.lane[i]);
  auto add = [&](Unit term) {
    for (int i = 0; i < Lanes; i++) sum[i] += convert<Compute<T>>(term.lane[i]);
  };
  if (job.origin) {
    // Terms are added one by one, but loaded in groups, and drawn into the cache well before that.
    constexpr int GROUP = 8, AHEAD = 4 * GROUP;
    int64_t at = line.position, end = line.end_of_run();
    for (; at + GROUP <= end; at += GROUP) {
      Unit terms[GROUP];
      for (int i = 0; i < GROUP; i++) terms[i] = line.source<Unit>(line.origin(at + i));
      if (at + AHEAD + GROUP <= end) {
        int64_t later[GROUP]; // read first, as no load moves past a prefetch
        for (int i = 0; i < GROUP; i++) later[i] = line.origin(at + AHEAD + i);
        for (int i = 0; i < GROUP; i++) prefetch(&line.source<Unit>(later[i]));
      }
      for (int i = 0; i < GROUP; i++) add(terms[i]);
    }
#pragma unroll 1
    for (; at < end; at++) add(line.source<Unit>(line.origin(at)));
  } else {
    int64_t end = line.is_last() ? line.position + 1 : job.length;
#pragma unroll 4
    for (int64_t at = line.position; at < end; at++)
      if (line.index_at(at) == line.index) add(line.source<Unit>(at));
  }
  for (int i = 0; i < Lanes; i++) total.lane[i] = convert<T>(sum[i]);
  line.target<Unit>(line.index - 1) = total;
}

// Integer sums are the same in any order.
template <typename Unsigned>
__global__ void __launch_bounds__(WALK_THREADS)
    add_atomically(const __grid_constant__ Indexing job) {
  grid_dependency_wait();
  if (walk_item() >= job.count) return;
  Line line(job);
  if (line.check_range())
    atomicAdd(&line.target<Unsigned>(line.index - 1), line.source<Unsigned>(line.position));
}

bool rows_share_an_index(const Walk &walk) {
  return walk.stride[AT_INDEX][walk.rank - 1] == 0 && walk.stride[AT_POSITION][walk.rank - 1] == 0;
}

// Makes the plan count in units of `lanes` elements, if each such unit shares one index.
bool widen(IndexPlan &plan, int lanes) {
  Walk &walk = plan.walk;
  int last = walk.rank - 1, operands = plan.op == INDEX_FILL ? 1 : 2;
  if (!rows_share_an_index(walk) || walk.size[last] % lanes != 0) return false;
  for (int i = 0; i < operands; i++)
    if (!moves_in_packs(walk, i, dtype_size(plan.dtype), lanes) || plan.step[i] % lanes != 0)
      return false;
  walk.size[last] /= lanes;
  walk.count /= lanes;
  for (int i = 0; i < operands; i++) {
    plan.step[i] /= lanes;
    for (int d = 0; d < last; d++) walk.stride[i][d] /= lanes;
  }
  return true;
}

// Shortens the rows of a walk that has threads to spare, and gives each thread the rest in a burst.
Burst fold_rows(Walk &walk) {
  constexpr int64_t FEWEST_THREADS = 1 << 18, SHORTEST_ROW = 16;
  int last = walk.rank - 1;
  if (!rows_share_an_index(walk)) return {};
  for (int units = Burst::LONGEST; units > 1; units--) {
    int64_t row = walk.size[last] / units;
    if (row * units != walk.size[last] || row < SHORTEST_ROW || walk.count / units < FEWEST_THREADS)
      continue;
    walk.size[last] = row;
    walk.count /= units;
    return {units, row * walk.stride[AT_TARGET][last], row * walk.stride[AT_SOURCE][last]};
  }
  return {};
}

cudaError_t launch_move(IndexPlan &plan, Fault *fault, cudaStream_t stream) {
  size_t element_size = dtype_size(plan.dtype), unit_size = WIDEST;
  while (unit_size > element_size && !widen(plan, unit_size / element_size)) unit_size /= 2;
  Burst burst = fold_rows(plan.walk);
  auto launch_units = [&](auto tag) {
    using Unit = typename decltype(tag)::Type;
    Unit value;
    for (size_t at = 0; at < sizeof value; at += element_size)
      memcpy(reinterpret_cast<char *>(&value) + at, &plan.value, element_size);
    auto kernel = plan.op == INDEX_SCATTER ? move<Unit, true> : move<Unit, false>;
    return launch_dependent(kernel, walk_grid(plan.walk.count), stream, {plan, fault}, burst,
                            value);
  };
  return unit_size == WIDEST ? launch_units(Tag<uint4>{}) : with_bits(unit_size, launch_units);
}

template <typename T> auto add_kernel(IndexPlan &plan) {
  if constexpr (!is_integer<T>)
    return widen(plan, WIDEST / sizeof(T)) ? add_in_order<T, WIDEST / sizeof(T)>
                                           : add_in_order<T, 1>;
  else if constexpr (sizeof(T) == 1)
    return add_in_order<T, 1>;
  else
    return add_atomically<std::conditional_t<sizeof(T) == 4, unsigned, unsigned long long>>;
}

} // namespace

cudaError_t launch_index(const IndexPlan *given, Fault *fault, cudaStream_t stream) {
  IndexPlan plan = *given;
  if (plan.op != INDEX_ADD) return launch_move(plan, fault, stream);
  auto kernel = with_dtype(
      plan.dtype, [&](auto tag) { return add_kernel<typename decltype(tag)::Type>(plan); });
  return launch_dependent(kernel, walk_grid(plan.walk.count), stream, {plan, fault});
}
