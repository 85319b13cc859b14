// Adding along very long lines, where each element has an index of its own. The terms are sorted by
// their places in the target, stably, so each sum is a run of them in the order of their positions.
#include "kernels/index/indexing.cuh"

namespace {

// A term of 64 bits would not fit beside its place, so its item of the walk stands for it.
template <typename T> constexpr bool IS_CARRIED = sizeof(T) <= sizeof(uint32_t);

constexpr int EACH = 4;

// A bad index gets the place `nowhere`, after all others.
template <typename T>
__global__ void __launch_bounds__(WALK_THREADS)
    list_terms(const __grid_constant__ Indexing job, WordPairs pairs, uint32_t nowhere) {
  grid_dependency_wait();
  int64_t index[EACH], start[EACH];
  uint32_t terms[EACH];
#pragma unroll
  for (int n = 0; n < EACH; n++) {
    const int64_t item = min(walk_item(EACH, n), job.count - 1);
    const Line line(job, item);
    index[n] = line.index, start[n] = line.start[AT_TARGET];
    terms[n] = IS_CARRIED<T> ? load_word(&line.source<T>(line.position)) : item;
  }
#pragma unroll
  for (int n = 0; n < EACH; n++) {
    const int64_t item = walk_item(EACH, n);
    if (item >= job.count) return;
    pairs.keys[item] =
        job.indices.check(index[n]) ? start[n] + (index[n] - 1) * job.step[AT_TARGET] : nowhere;
    pairs.values[item] = terms[n];
  }
}

template <typename T> struct SortedTerms {
  const Indexing &job;
  WordPairs pairs;

  __device__ bool goes_to(int64_t at, uint32_t place) const {
    return (pairs.keys[min(at, job.count - 1)] == place) & (at < job.count);
  }

  __device__ Sum<T> term(int64_t at) const {
    const uint32_t value = pairs.values[min(at, job.count - 1)];
    if constexpr (IS_CARRIED<T>) return value_of<T>(value);
    int64_t offsets[MAX_OPERANDS];
    job.indexer.locate(value, offsets);
    return convert<Compute<T>>(static_cast<const T *>(job.source)[offsets[AT_SOURCE]]);
  }

  // The warp adds a run that starts at `first` to `sum`, loading a batch ahead.
  __device__ Sum<T> add_together(Sum<T> sum, int64_t first, uint32_t place) const {
    constexpr int DEPTH = 4;
    Sum<T> upcoming[DEPTH];
    bool belongs[DEPTH];
    auto fetch = [&] {
#pragma unroll
      for (int n = 0; n < DEPTH; n++, first += WARP) {
        upcoming[n] = term(first + own_lane());
        belongs[n] = goes_to(first + own_lane(), place);
      }
    };
    fetch();
    for (bool goes_on = true; goes_on;) {
      Sum<T> terms[DEPTH];
#pragma unroll
      for (int n = 0; n < DEPTH; n++) terms[n] = belongs[n] ? upcoming[n] : no_term<T>();
      goes_on = __all_sync(ALL_LANES, belongs[DEPTH - 1]);
      fetch();
#pragma unroll
      for (int n = 0; n < DEPTH; n++) sum = add_lanes(sum, terms[n]);
    }
    return sum;
  }
};

// A thread for each term. The first of a run adds them all.
template <typename T>
__global__ void __launch_bounds__(WALK_THREADS)
    add_runs(const __grid_constant__ Indexing job, WordPairs pairs, uint32_t nowhere) {
  constexpr int LONG_RUN = 24;
  const SortedTerms<T> sorted = {job, pairs};
  grid_dependency_wait();
  const int64_t item = min(walk_item(), job.count - 1);
  const uint32_t place = pairs.keys[item];
  const bool leads = (walk_item() < job.count) & (place != nowhere) &
                     ((item == 0) | !sorted.goes_to(max(item - 1, int64_t{0}), place)),
             is_long = leads & sorted.goes_to(item + LONG_RUN, place);
  T *const total = static_cast<T *>(job.target) + place;
  const Sum<T> own = sorted.term(item);
  Sum<T> sum = leads ? convert<Compute<T>>(*total) : 0;
  if (leads && !is_long) {
    sum += own;
    for (int64_t at = item + 1; sorted.goes_to(at, place); at++) sum += sorted.term(at);
  }
  for (unsigned waiting = __ballot_sync(ALL_LANES, is_long); waiting; waiting &= waiting - 1) {
    const int lane = __ffs(waiting) - 1;
    const Sum<T> together =
        sorted.add_together(__shfl_sync(ALL_LANES, sum, lane), walk_item() - own_lane() + lane,
                            __shfl_sync(ALL_LANES, place, lane));
    if (own_lane() == lane) sum = together;
  }
  if (leads) *total = convert<T>(sum);
}

} // namespace

cudaError_t launch_sorted_add(const IndexPlan *plan, void *scratch, Fault *fault,
                              cudaStream_t stream) {
  const Walk &walk = plan->walk;
  const Indexing job(*plan, walk, fault);
  int64_t extent = 1 + (plan->size - 1) * plan->step[AT_TARGET];
  for (int d = 0; d < walk.rank; d++)
    if (d != indexed_dimension(walk)) extent += (walk.size[d] - 1) * walk.stride[AT_TARGET][d];
  return with_float_dtype(plan->dtype, [&](auto tag) {
    using T = typename decltype(tag)::Type;
    WordPairs pairs = pairs_in(scratch, walk.count);
    cudaError_t error =
        launch_dependent(list_terms<T>, walk_grid(walk.count, EACH), stream, job, pairs, extent);
    if (!error)
      error = sort_pairs(scratch, walk.count, 64 - __builtin_clzll(extent), &pairs, stream);
    return error ? error
                 : launch_dependent(add_runs<T>, walk_grid(walk.count), stream, job, pairs, extent);
  });
}
