// Running totals of long rows, in one pass. A block scans one tile, publishes its total, and looks
// back at earlier tiles, as in Merrill and Garland's decoupled look-back. Unlike theirs, it always
// merges the same totals, so every run gives the same bits: those of the earlier tiles in its
// relay of BLOCK_THREADS, and what the last tile of the relay before has for all up to there.
#pragma once

#include "kernels/reduce/reduce.cuh"

template <typename T> using ScanResult = std::conditional_t<is_integer<T>, int64_t, T>;

// Every word carries 32 bits of the state and its own flag, so no fence is needed.
template <typename State> struct Mailbox {
  static constexpr int WORDS = sizeof(State) / sizeof(uint32_t);
  volatile uint64_t words[WORDS];

  __device__ void post(State state) {
    uint32_t parts[WORDS];
    memcpy(parts, &state, sizeof state);
    for (int i = 0; i < WORDS; i++) words[i] = uint64_t{1} << 32 | parts[i];
  }

  __device__ State await() const {
    uint32_t parts[WORDS];
    for (bool is_whole = false; !is_whole;) {
      is_whole = true;
      for (int i = 0; i < WORDS; i++) {
        uint64_t word = words[i];
        parts[i] = static_cast<uint32_t>(word);
        is_whole &= word >> 32 != 0;
      }
    }
    State state;
    memcpy(&state, parts, sizeof state);
    return state;
  }
};

static __global__ void __launch_bounds__(WALK_THREADS) clear_words(uint64_t *words, int64_t count) {
  grid_dependency_wait();
  if (walk_item() < count) words[walk_item()] = 0;
}

// It counts on blocks starting in the order of their numbers, as CUB's scan does.
template <typename T, typename Folder>
__global__ void __launch_bounds__(BLOCK_THREADS, 4)
    scan_chained(const __grid_constant__ Work work, Mailbox<typename Folder::State> *mailboxes) {
  using Result = ScanResult<T>;
  using Slot = Compute<Result>;
  constexpr int run = chained_run(sizeof(Slot));
  __shared__ Slot tile[BLOCK_THREADS * run];
  const Folder folder{};
  const ThreadGroup group(work.config);
  const Part part(work, group);
  const int thread = threadIdx.x;
  grid_dependency_wait();

  const T *x = part.elements<T>(work, LINE_INPUT);
  T loaded[run];
#pragma unroll
  for (int n = 0; n < run; n++)
    loaded[n] = x[min(n * BLOCK_THREADS + thread, part.length - 1) * work.step[LINE_INPUT]];
#pragma unroll
  for (int n = 0; n < run; n++) tile[n * BLOCK_THREADS + thread] = convert<Slot>(loaded[n]);
  __syncthreads();

  // Only the last tile has repeats past its end, and nothing reads its total.
  Slot *own = tile + thread * run;
  auto state = folder.empty(), total = folder.empty(), earlier = folder.empty();
#pragma unroll 8
  for (int n = 0; n < run; n++) folder.add(state, static_cast<Compute<T>>(own[n]), 0);
  state = group.scan(folder, state, total);

  auto *mailbox = mailboxes + part.line * gridDim.y + blockIdx.y;
  const int place = blockIdx.y % BLOCK_THREADS;
  const bool ends_relay = place == BLOCK_THREADS - 1;
  if (thread == 0 && !ends_relay) mailbox->post(total);
  __syncthreads(); // before Volta, a waiting lane could hold up its warp's post
  if (thread <= place && thread < blockIdx.y) earlier = mailbox[-1 - thread].await();
  earlier = group.merge(folder, earlier, true);
  if (thread == 0 && ends_relay) mailbox->post(folder.merge(earlier, total));

  state = folder.merge(earlier, state);
#pragma unroll 8
  for (int n = 0; n < run; n++) {
    folder.add(state, static_cast<Compute<T>>(own[n]), 0);
    own[n] = convert<Slot>(convert<Result>(folder.value(state)));
  }
  __syncthreads();
  Result *y = part.elements<Result>(work, LINE_RESULT);
#pragma unroll
  for (int n = 0, at = thread; n < run; n++, at += BLOCK_THREADS)
    if (at < part.length) y[at * work.step[LINE_RESULT]] = convert<Result>(tile[at]);
}

template <typename T, typename Folder>
cudaError_t launch_chained_scan(const Work &work, void *scratch, cudaStream_t stream) {
  using Box = Mailbox<typename Folder::State>;
  static_assert(sizeof(Box) <= PARTIAL_BYTES);
  int64_t words = work.count * work.config.parts * Box::WORDS;
  cudaError_t error = launch_dependent(clear_words, walk_grid(words), stream,
                                       static_cast<uint64_t *>(scratch), words);
  if (error != cudaSuccess) return error;
  return launch_dependent(scan_chained<T, Folder>, grid_of(work.config, work.count), stream, work,
                          static_cast<Box *>(scratch));
}
