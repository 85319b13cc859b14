// Scattering and adding by lines, with no sort. A warp goes through each in order, 32 positions at
// a time, so that only the duplicates among those need settling. In a long line, a block's
// positions first bid for their places.
#include "kernels/common/peers.cuh"
#include "kernels/common/short_divisor.cuh"
#include "kernels/index/indexing.cuh"

namespace {

// The warps that share a line are a block's rows.
__device__ void synchronize_line() { blockDim.y > 1 ? __syncthreads() : __syncwarp(); }

// Copies `count` elements, with many loads in flight.
template <typename T>
__device__ void copy_line(T *to, int64_t to_step, const T *from, int64_t from_step, int count) {
  constexpr int DEPTH = 8;
#pragma unroll 1
  for (int first = threadIdx.y * DEPTH * WARP + own_lane(); first < count;
       first += blockDim.y * DEPTH * WARP) {
    T elements[DEPTH];
#pragma unroll
    for (int n = 0; n < DEPTH; n++)
      elements[n] = from[min(first + n * WARP, count - 1) * from_step];
#pragma unroll
    for (int n = 0; n < DEPTH; n++)
      if (first + n * WARP < count) to[(first + n * WARP) * to_step] = elements[n];
  }
  synchronize_line();
}

constexpr int DEPTH = 8, BATCH = DEPTH * WARP;
constexpr int MOST_WARPS = 32, POSITION_BITS = 13; // of the positions that a block loads at once
static_assert(MOST_WARPS * BATCH == 1 << POSITION_BITS);

// How lines are shared out. A block has a warp for each of several groups of lines, or several
// warps for one line, which load at once, and write by bids or in turns.
struct Sharing {
  int staged = 0;      // elements of the target in shared memory: part blockIdx.y of the line
  int bids = 0;        // words before those, for `write_unrivalled`: 0 or a power of 2
  int lines = 1;       // in a group, which is one batch if there are several
  ShortDivisor length; // of those
  int64_t line_stride[AT_POSITION] = {};
  // An element's key is 1 + its line in the group · line_keys + its place · place_keys.
  uint32_t line_keys = 0, place_keys = 1, largest_key;
  int64_t key_stride; // in the target
};

// The positions that a warp has loaded, a step of 32 at a time.
template <typename T> struct Batch {
  T terms[DEPTH];
  uint32_t keys[DEPTH] = {}; // 0 where there is nothing to write
  unsigned earlier[DEPTH];   // the lanes of the step whose terms come before this one's
  int steps;

  // Of the target's places that follow `skipped`, it takes the next `wanted`.
  __device__ Batch(const Line &line, const Sharing &sharing, int64_t first, int count,
                   int64_t skipped, uint32_t wanted)
      : steps((count + WARP - 1) / WARP) {
    const Indexing &job = line.job;
    const int lane = own_lane();
    if (count <= 0) return;
    int64_t given[DEPTH];
    // Lanes past the end repeat the last position, so that loads need no conditions.
    auto load = [&](auto *indices) {
      indices += line.offset(AT_INDEX, first);
      const T *source = &line.source<T>(first);
#pragma unroll
      for (int n = 0; n < DEPTH; n++) {
        const uint32_t at = min(n * WARP + lane, count - 1), nth = sharing.length.divide(at),
                       along = at - nth * sharing.length.value;
        given[n] = indices[along * job.step[AT_INDEX] + nth * sharing.line_stride[AT_INDEX]];
        terms[n] = source[along * job.step[AT_SOURCE] + nth * sharing.line_stride[AT_SOURCE]];
      }
    };
    job.indices.are_wide ? load(static_cast<const int64_t *>(job.indices.data))
                         : load(static_cast<const int32_t *>(job.indices.data));
    int64_t doubtful = given[0];
#pragma unroll
    for (int n = 0; n < DEPTH; n++) {
      const uint64_t place = static_cast<uint64_t>(given[n]) - skipped - 1;
      if (n * WARP + lane < count && place < wanted)
        keys[n] = 1 + sharing.length.divide(n * WARP + lane) * sharing.line_keys +
                  static_cast<uint32_t>(place) * sharing.place_keys;
      if (job.indices.allow(doubtful)) doubtful = given[n];
    }
    job.indices.check(doubtful);
  }

  // In a long line few of a block's positions have the same key. In each round all bid for theirs,
  // and the first position wins and writes. It gives up, and returns false, once too few do.
  // Rounds count on from one batch to the next, so that old bids lose.
  template <bool Adds>
  __device__ bool write_unrivalled(T *elements, uint32_t *bids, uint32_t mask, uint32_t &round) {
    constexpr int SURE_ROUNDS = 3, FEW_THREADS = 8;
    for (int tries = 1, before = 0;; tries++) {
      const uint32_t bid = (++round << POSITION_BITS) - (threadIdx.y * BATCH + own_lane());
#pragma unroll
      for (int n = 0; n < DEPTH; n++)
        if (keys[n]) atomicMax(bids + (keys[n] & mask), bid - n * WARP);
      __syncthreads();
      uint32_t left = 0;
#pragma unroll
      for (int n = 0; n < DEPTH; n++) {
        if (keys[n] && bids[keys[n] & mask] == bid - n * WARP) {
          T &target = elements[keys[n] - 1];
          if constexpr (Adds) terms[n] = static_cast<T>(Sum<T>{target} + terms[n]);
          target = terms[n];
          keys[n] = 0;
        }
        left |= keys[n];
      }
      const int waiting = __syncthreads_count(left);
      if (!waiting) return true;
      if (tries >= SURE_ROUNDS && waiting > FEW_THREADS && 4 * waiting > 3 * before) return false;
      before = waiting;
    }
  }

  // Of a step's lanes that have the same key, leaves the writing to the last.
  __device__ void find_duplicates(uint32_t largest_key) {
#pragma unroll
    for (int n = 0; n < DEPTH; n++) {
      if (n >= steps) break;
      unsigned peers = find_peers(keys[n], largest_key);
      if (peers >> own_lane() != 1) keys[n] = 0;
      earlier[n] = keys[n] ? peers ^ 1U << own_lane() : 0;
    }
  }

  template <bool Adds> __device__ void write(T *elements, int64_t stride) {
#pragma unroll
    for (int n = 0; n < DEPTH; n++) {
      if (n >= steps) break;
      T *target = elements + (int64_t{keys[n]} - 1) * stride;
      if constexpr (Adds) {
        Sum<T> sum = keys[n] ? *target : 0;
        for (unsigned peers = earlier[n]; __any_sync(ALL_LANES, peers); peers &= peers - 1) {
          Sum<T> term = __shfl_sync(ALL_LANES, Sum<T>{terms[n]}, __ffs(peers) - 1);
          if (peers) sum += term;
        }
        terms[n] = static_cast<T>(sum + terms[n]);
      }
      if (keys[n]) *target = terms[n];
      __syncwarp(); // which orders this step's writes before the next one's accesses
    }
  }
};

template <typename T, bool Adds>
__global__ void __launch_bounds__(MOST_WARPS *WARP)
    scatter_lines(const __grid_constant__ Indexing job, const __grid_constant__ Sharing sharing) {
  extern __shared__ uint64_t dynamic_shared[];
  grid_dependency_wait();
  const int64_t number = (int64_t{blockIdx.x} * blockDim.z + threadIdx.z) * sharing.lines;
  if (number >= job.count) return;
  const Line line(job, number);
  const int64_t positions = min(job.count - number, int64_t{sharing.lines}) * job.length,
                skipped = blockIdx.y * sharing.staged;
  const int held = static_cast<int>(min(job.indices.largest - skipped, int64_t{sharing.staged}));
  auto *const bids = reinterpret_cast<uint32_t *>(dynamic_shared);
  T *const shared = reinterpret_cast<T *>(bids + sharing.bids);
  T *const home = &line.target<T>(skipped);
  uint32_t bidding_round = 0;
  for (int at = threadIdx.y * WARP + own_lane(); at < sharing.bids; at += blockDim.y * WARP)
    bids[at] = 0;
  copy_line(shared, 1, home, job.step[AT_TARGET], held);
#pragma unroll 1
  for (int64_t round = 0; round < positions; round += blockDim.y * BATCH) {
    const int64_t first = round + threadIdx.y * BATCH;
    Batch<T> batch(line, sharing, first, static_cast<int>(min(positions - first, int64_t{BATCH})),
                   skipped, held ? held : job.indices.largest);
    if (sharing.bids &&
        batch.template write_unrivalled<Adds>(shared, bids, sharing.bids - 1, bidding_round))
      continue;
    batch.find_duplicates(sharing.largest_key);
#pragma unroll 1
    for (unsigned turn = 0; turn < blockDim.y; turn++) {
      if (turn == threadIdx.y && held) batch.template write<Adds>(shared, 1);
      if (turn == threadIdx.y && !held) batch.template write<Adds>(home, sharing.key_stride);
      synchronize_line();
    }
  }
  copy_line(home, job.step[AT_TARGET], shared, 1, held);
}

Sharing share_lines(const IndexPlan &plan, int64_t count, int shared_bytes) {
  // Lines in progress would crowd each other out of the cache. Short ones fit, and a long one that
  // is seldom hit is not worth reading. Each part of a line reads all its indices.
  constexpr int64_t FEWEST_BYTES = 1 << 10, GROUPS_TO_FILL = 4096;
  // A batch takes under 100 rounds of bids, whose number must fit beside the position.
  constexpr int64_t LONGEST_FOR_BIDS = 1 << 23, USUAL_BYTES = 48 << 10, MOST_PARTS = 16;
  const bool adds = plan.op == INDEX_ADD;
  const int64_t bytes = plan.size * dtype_size(plan.dtype);
  int bids = bytes > USUAL_BYTES && plan.length <= LONGEST_FOR_BIDS ? 2 * MOST_WARPS * BATCH : 0;
  while (3 * bids * int64_t{sizeof(uint32_t)} > shared_bytes) bids /= 2;
  const int64_t parts =
      ceil_div(bytes, bids ? shared_bytes - bids * sizeof(uint32_t) : USUAL_BYTES);
  const bool is_short = bytes <= (adds ? 1 : 4) * FEWEST_BYTES && plan.length <= 2 * BATCH;
  Sharing sharing;
  sharing.largest_key = plan.size;
  sharing.key_stride = plan.step[AT_TARGET];
  if (!is_short && plan.size > 0 && plan.size <= 4 * plan.length &&
      parts <= (adds ? MOST_PARTS : 3)) {
    sharing.largest_key = sharing.staged = static_cast<int>(ceil_div(plan.size, parts));
    sharing.bids = bids;
    return sharing;
  }
  const Walk &walk = plan.walk;
  const int64_t lines = std::min(BATCH / plan.length, count / GROUPS_TO_FILL);
  if (walk.rank != 2 || lines < 2) return sharing;
  const int across = 1 - indexed_dimension(walk);
  const int64_t largest_key =
      1 + (lines - 1) * walk.stride[AT_TARGET][across] + (plan.size - 1) * plan.step[AT_TARGET];
  if (largest_key > UINT32_MAX) return sharing;
  sharing.lines = static_cast<int>(lines);
  sharing.length = ShortDivisor(plan.length);
  for (int i = 0; i < AT_POSITION; i++) sharing.line_stride[i] = walk.stride[i][across];
  sharing.line_keys = walk.stride[AT_TARGET][across];
  sharing.place_keys = plan.step[AT_TARGET];
  sharing.largest_key = largest_key;
  sharing.key_stride = 1;
  return sharing;
}

// Later positions go first, so that most of a common index's repeats need only look.
__global__ void __launch_bounds__(WALK_THREADS) claim(const __grid_constant__ Indexing job) {
  grid_dependency_wait();
  if (walk_item() >= job.count) return;
  Line line(job, job.count - 1 - walk_item());
  if (!job.indices.check(line.index)) return;
  int *last = &line.target<int>(line.index - 1), position = static_cast<int>(line.position) + 1;
  if (__ldcg(last) < position) atomicMax(last, position);
}

} // namespace

cudaError_t launch_index(const IndexPlan *plan, int shared_bytes, Fault *fault,
                         cudaStream_t stream) {
  if (plan->op == INDEX_CLAIM)
    return launch_dependent(claim, walk_grid(plan->walk.count), stream, {*plan, plan->walk, fault});
  if (!plan->by_lines)
    return (plan->op == INDEX_ADD ? launch_add : launch_move)(*plan, fault, stream);
  auto kernel =
      plan->op == INDEX_SCATTER
          ? with_bits(dtype_size(plan->dtype),
                      [](auto tag) { return scatter_lines<typename decltype(tag)::Type, false>; })
      : plan->dtype == DTYPE_FLOAT32 ? scatter_lines<float, true>
      : plan->dtype == DTYPE_FLOAT64 ? scatter_lines<double, true>
                                     : scatter_lines<uint8_t, true>;
  Walk starts = without_dimension(plan->walk, indexed_dimension(plan->walk));
  const Sharing sharing = share_lines(*plan, starts.count, shared_bytes);
  constexpr int64_t WARPS = WALK_THREADS / WARP, LINES_TO_FILL = 4096, BATCHES_EACH = 4;
  bool takes_turns = sharing.staged || starts.count < LINES_TO_FILL;
  int64_t turns = takes_turns ? std::min(ceil_div(plan->length, BATCHES_EACH * BATCH), WARPS) : 1;
  if (sharing.bids) turns = sharing.bids / BATCH / 2;
  int64_t groups = sharing.staged || turns > 1 ? 1 : WARPS;
  Grid grid = {dim3(ceil_div(starts.count, groups * sharing.lines),
                    sharing.staged ? ceil_div(plan->size, sharing.staged) : 1),
               dim3(WARP, turns, groups),
               sharing.bids * sizeof(uint32_t) + sharing.staged * dtype_size(plan->dtype)};
  cudaError_t error =
      allow_shared(reinterpret_cast<const void *>(kernel), grid.shared_bytes, shared_bytes);
  return error ? error : launch_dependent(kernel, grid, stream, {*plan, starts, fault}, sharing);
}
