// Adding at indices. Floats are added in the order of their positions, as on the CPU. An addition
// takes four cycles and a load hundreds, so however long a run of equal indices is, many threads
// load its terms, far ahead, and only the additions are made one after another.
#include "kernels/index/indexing.cuh"

namespace {

constexpr int WARPS = WALK_THREADS / WARP;

// A run of sorted indices is long if it covers two multiples of this.
constexpr int MILESTONE = 16;

__device__ bool starts_long_run(const Line &line) {
  return line.repeats_at(ceil_div(line.position, MILESTONE) * MILESTONE + MILESTONE);
}

// The whole warp narrows down where a run of sorted indices ends, 32-fold in a step. With `way` -1,
// it finds the position before the run.
__device__ int64_t beyond_run(const Line &line, int way) {
  int64_t inside = line.position, leap = 1;
  while (line.repeats_at(inside + way * leap * WARP)) leap *= WARP;
  for (; leap > 0; leap /= WARP)
    inside +=
        way * leap *
        __popc(__ballot_sync(ALL_LANES, line.repeats_at(inside + way * leap * (own_lane() + 1))));
  return inside + way;
}

// The warp adds up one element's run, and each lane gets the sum.
template <typename T> __device__ Sum<T> add_run_together(const Line &line) {
  constexpr int DEPTH = 4, BATCH = DEPTH * WARP;
  const int64_t end = beyond_run(line, 1);
  int64_t origins[DEPTH];
  Word<T> terms[DEPTH], upcoming[DEPTH];
  // Loads the terms whose origins are known, and the origins of the batch at `first`.
  auto advance = [&](int64_t first, bool knows_origins) {
#pragma unroll
    for (int n = 0; n < DEPTH; n++) {
      if (knows_origins) upcoming[n] = load_word(&line.source<T>(origins[n]));
      origins[n] = line.origin(min(first + n * WARP + own_lane(), end - 1));
    }
  };
  advance(line.position, false);
  advance(line.position + BATCH, true);
  Sum<T> sum = convert<Compute<T>>(line.target<T>(line.index - 1));
#pragma unroll 1
  for (int64_t first = line.position; first < end; first += BATCH) {
#pragma unroll
    for (int n = 0; n < DEPTH; n++) terms[n] = upcoming[n];
    advance(first + 2 * BATCH, true);
#pragma unroll
    for (int n = 0; n < DEPTH; n++) {
      if (first + n * WARP >= end) break;
      sum = add_lanes(sum, first + n * WARP + own_lane() < end ? Sum<T>(value_of<T>(terms[n]))
                                                               : no_term<T>());
    }
  }
  return sum;
}

// A thread for each element. The first of equal indices adds them all.
template <typename T>
__global__ void __launch_bounds__(WALK_THREADS, resident_blocks(5))
    add_elements(const __grid_constant__ Indexing job) {
  grid_dependency_wait();
  Line line(job, min(walk_item(), job.count - 1));
  bool leads =
      walk_item() < job.count && job.indices.check(line.index) &&
      !(job.origin ? line.repeats_at(line.position - 1) : line.repeats_in(0, line.position));
  bool is_long = leads && job.origin && line.repeats_at(line.position + 1) && starts_long_run(line);
  if (leads && !is_long) {
    T &total = line.target<T>(line.index - 1);
    Sum<T> sum = convert<Compute<T>>(total);
    auto add = [&](int64_t at) { sum += convert<Compute<T>>(line.source<T>(line.origin(at))); };
    add(line.position);
    if (job.origin) {
      for (int64_t at = line.position + 1; line.repeats_at(at); at++) add(at);
    } else if (line.repeats_in(line.position + 1, job.length)) {
#pragma unroll 4
      for (int64_t at = line.position + 1; at < job.length; at++)
        if (line.index_at(at) == line.index) add(at);
    }
    total = convert<T>(sum);
  }
  for (unsigned waiting = __ballot_sync(ALL_LANES, is_long); waiting; waiting &= waiting - 1) {
    Line helped(job, walk_item() - own_lane() + __ffs(waiting) - 1);
    Sum<T> sum = add_run_together<T>(helped);
    if (own_lane() == 0) helped.target<T>(helped.index - 1) = convert<T>(sum);
  }
}

// Rows whose elements share an index. The job's walk has one item for each row.
struct Rows {
  int64_t width, target_stride, source_stride;
  // A warp takes one strip of a row. For long runs, a block takes a narrow one of WARPS rows that
  // lie at milestones.
  Divisor strips, narrow_strips, milestones, inner_rows;
  int64_t strip_width, milestone_rows, long_run_blocks;
};

template <typename T> constexpr int COLUMNS_EACH = sizeof(T) < 8 ? 8 : 4;

// The columns that a lane adds in.
template <typename T, int Columns> struct Strip {
  const Line &line;
  const Rows &rows;
  int64_t first;
  int count;
  Sum<T> sum[Columns];

  __device__ Strip(const Line &line_, const Rows &rows_, int64_t start, int64_t width)
      : line(line_), rows(rows_), first(start + own_lane()),
        count(static_cast<int>(min(width, rows.width - start) - own_lane() + WARP - 1) / WARP) {}

  __device__ T *target() const {
    return &line.target<T>(line.index - 1) + first * rows.target_stride;
  }
  __device__ const T *source(int64_t at) const {
    return &line.source<T>(at) + first * rows.source_stride;
  }

  __device__ void load(const T *row, int64_t stride, Word<T> (&elements)[Columns]) const {
#pragma unroll
    for (int n = 0; n < Columns; n++)
      if (n < count) elements[n] = load_word(row + n * WARP * stride);
  }
  __device__ void start_from(const Word<T> (&totals)[Columns]) {
#pragma unroll
    for (int n = 0; n < Columns; n++) sum[n] = value_of<T>(totals[n]);
  }
  __device__ void add(const Word<T> (&terms)[Columns]) {
#pragma unroll
    for (int n = 0; n < Columns; n++) sum[n] += value_of<T>(terms[n]);
  }
  __device__ void store() const {
    T *row = target();
#pragma unroll
    for (int n = 0; n < Columns; n++)
      if (n < count) row[n * WARP * rows.target_stride] = convert<T>(sum[n]);
  }
};

template <typename T>
__device__ void add_short_run(const Line &line, const Rows &rows, int64_t strip_number) {
  constexpr int columns = COLUMNS_EACH<T>, DEPTH = 3;
  const Indexing &job = line.job;
  auto origins_from = [&](int64_t first) {
    return line.origin(min(max(first + own_lane(), int64_t{0}), job.length - 1));
  };
  // Bit 0 is for the position before this one. A short run ends within the others.
  int64_t first = line.position - 1, origin = origins_from(first);
  unsigned repeats = line.repeats_from(first);
  if (!job.indices.check(line.index) || repeats & 1) return;
  if (job.origin && repeats >> (MILESTONE + 1) && starts_long_run(line)) return;
  for (int64_t earlier = first - WARP; !job.origin && earlier > -WARP; earlier -= WARP)
    if (line.repeats_from(earlier)) return;

  Strip<T, columns> strip(line, rows, strip_number * rows.strip_width, rows.strip_width);
  Word<T> totals[columns];
  strip.load(strip.target(), rows.target_stride, totals);
  strip.start_from(totals);
  for (;; repeats = line.repeats_from(first), origin = origins_from(first)) {
    while (repeats) {
      Word<T> terms[DEPTH][columns];
      int count = __popc(repeats);
#pragma unroll
      for (int n = 0; n < DEPTH; n++, repeats &= repeats - 1)
        if (n < count)
          strip.load(strip.source(__shfl_sync(ALL_LANES, origin, __ffs(repeats) - 1)),
                     rows.source_stride, terms[n]);
#pragma unroll
      for (int n = 0; n < DEPTH; n++)
        if (n < count) strip.add(terms[n]);
    }
    first += WARP;
    if (job.origin || first >= job.length) break;
  }
  strip.store();
}

// The block's warps each load a batch of terms, all at once, and then take turns at adding them.
template <typename T>
__device__ void add_long_run(const Line &line, const Rows &rows, int64_t strip_number) {
  constexpr int BATCH = sizeof(T) == 4 ? WARP : WARP / 2; // what the registers hold
  __shared__ Sum<T> baton[WARP];
  const int warp = threadIdx.x / WARP;
  const int64_t begin = beyond_run(line, -1) + 1, end = beyond_run(line, 1);
  // Lanes past the row's end repeat its last column, so that loads need no conditions.
  const int64_t column = min(strip_number * WARP + own_lane(), rows.width - 1);
  const T *source = &line.source<T>(0) + column * rows.source_stride;
  T *total = &line.target<T>(line.index - 1) + column * rows.target_stride;
  auto origins_from = [&](int64_t first) {
    return static_cast<uint32_t>(line.origin(min(first + own_lane(), end - 1)));
  };
  uint32_t origin = origins_from(begin + warp * BATCH);
  if (warp == 0) baton[own_lane()] = convert<Compute<T>>(*total);
#pragma unroll 1
  for (int64_t round = begin; round < end; round += WARPS * BATCH) {
    const int64_t first = round + warp * BATCH;
    const int count = static_cast<int>(min(end - first, int64_t{BATCH}));
    Word<T> terms[BATCH];
#pragma unroll
    for (int n = 0; n < BATCH; n++)
      terms[n] = load_word(source + __shfl_sync(ALL_LANES, origin, n) * line.job.step[AT_SOURCE]);
    origin = origins_from(first + WARPS * BATCH);
#pragma unroll 1
    for (int turn = 0; turn < WARPS; turn++) {
      if (turn == warp) {
        Sum<T> sum = baton[own_lane()];
#pragma unroll
        for (int n = 0; n < BATCH; n++)
          if (n < count) sum += value_of<T>(terms[n]);
        baton[own_lane()] = sum;
      }
      __syncthreads();
    }
  }
  if (warp == 0 && strip_number * WARP + own_lane() < rows.width)
    *total = convert<T>(baton[own_lane()]);
}

// Each warp looks at one row. A long run is added by the block that finds its first milestone.
template <typename T> __device__ void add_long_runs(const Indexing &job, const Rows &rows) {
  __shared__ int64_t found[WARPS];
  int64_t group = rows.narrow_strips.divide(blockIdx.x), row = group * WARPS + threadIdx.x / WARP,
          item = -1;
  if (row < rows.milestone_rows) {
    int64_t outer = rows.inner_rows.divide(row), line_number = rows.milestones.divide(outer);
    int64_t position = (outer - line_number * rows.milestones.value) * MILESTONE;
    item = row + (line_number * job.length + position - outer) * rows.inner_rows.value;
    Line line(job, item);
    bool starts = line.repeats_at(position + MILESTONE) & !line.repeats_at(position - MILESTONE);
    if (!starts || !job.indices.allow(line.index)) item = -1;
  }
  if (own_lane() == 0) found[threadIdx.x / WARP] = item;
  __syncthreads();
#pragma unroll 1
  for (int warp = 0; warp < WARPS; warp++)
    if (found[warp] >= 0)
      add_long_run<T>(Line(job, found[warp]), rows, blockIdx.x - group * rows.narrow_strips.value);
}

// The long runs start first, and the others are added meanwhile.
template <typename T>
__global__ void __launch_bounds__(WALK_THREADS, 4)
    add_rows(const __grid_constant__ Indexing job, const __grid_constant__ Rows rows) {
  grid_dependency_wait();
  if (blockIdx.x < rows.long_run_blocks) return add_long_runs<T>(job, rows);
  int64_t warp = walk_item() / WARP - rows.long_run_blocks * WARPS, row = rows.strips.divide(warp);
  if (row < job.count) add_short_run<T>(Line(job, row), rows, warp - row * rows.strips.value);
}

template <typename T>
cudaError_t launch_rows(const IndexPlan &plan, Fault *fault, cudaStream_t stream) {
  const Walk &walk = plan.walk;
  int last = walk.rank - 1;
  Walk starts = without_dimension(walk, last);
  int64_t width = walk.size[last], strips = ceil_div(width, WARP * COLUMNS_EACH<T>), inner_rows = 1;
  int64_t narrow_strips = ceil_div(width, WARP),
          milestones = plan.origin ? (plan.length - 1) / MILESTONE : 0;
  for (int d = indexed_dimension(walk) + 1; d < last; d++) inner_rows *= walk.size[d];
  int64_t strip_width = ceil_div(narrow_strips, strips) * WARP;
  strips = ceil_div(width, strip_width);
  int64_t milestone_rows = starts.count / plan.length * milestones;
  Rows rows = {width,
               walk.stride[AT_TARGET][last],
               walk.stride[AT_SOURCE][last],
               Divisor(strips),
               Divisor(narrow_strips),
               Divisor(std::max<int64_t>(milestones, 1)),
               Divisor(inner_rows),
               strip_width,
               milestone_rows,
               ceil_div(milestone_rows, WARPS) * narrow_strips};
  return launch_dependent(add_rows<T>,
                          walk_grid((rows.long_run_blocks * WARPS + starts.count * strips) * WARP),
                          stream, {plan, starts, fault}, rows);
}

// Integer sums are the same in any order.
template <typename Counter>
__global__ void __launch_bounds__(WALK_THREADS)
    add_atomically(const __grid_constant__ Indexing job) {
  grid_dependency_wait();
  if (walk_item() >= job.count) return;
  Line line(job, walk_item());
  if (job.indices.check(line.index))
    atomicAdd(&line.target<Counter>(line.index - 1), line.source<Counter>(line.position));
}

// Where every element has an index of its own, the target is hit at random in any order.
Walk in_order_of_indices(Walk walk) {
  for (int d = 1; d < walk.rank; d++)
    for (int at = d; at > 0 && walk.stride[AT_INDEX][at - 1] > 0 &&
                     walk.stride[AT_INDEX][at - 1] < walk.stride[AT_INDEX][at];
         at--) {
      std::swap(walk.size[at - 1], walk.size[at]);
      for (auto &strides : walk.stride) std::swap(strides[at - 1], strides[at]);
    }
  return walk;
}

} // namespace

cudaError_t launch_add(const IndexPlan &plan, Fault *fault, cudaStream_t stream) {
  constexpr int NARROWEST_ROW = 12;
  const Walk &walk = plan.walk;
  return with_dtype(plan.dtype, [&](auto tag) {
    using T = typename decltype(tag)::Type;
    if constexpr (is_integer<T> && sizeof(T) > 1) {
      using Counter = std::conditional_t<sizeof(T) == 4, unsigned, unsigned long long>;
      return launch_dependent(add_atomically<Counter>, walk_grid(walk.count), stream,
                              {plan, in_order_of_indices(walk), fault});
    } else {
      if (rows_share_an_index(walk) && walk.size[walk.rank - 1] >= NARROWEST_ROW)
        return launch_rows<T>(plan, fault, stream);
      return launch_dependent(add_elements<T>, walk_grid(walk.count), stream, {plan, walk, fault});
    }
  });
}
