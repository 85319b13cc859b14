// Scans (running totals). A thread group goes through its part in rounds, each member taking a
// short run; if lines are cut, a first pass has left the total of every part.
#pragma once

#include "kernels/reduce/chained_scan.cuh"

// The runs of the members in one warp, in shared memory. Member `place` of them moves elements
// place, place + crew and so on, which makes their accesses adjacent.
template <typename Slot> struct Exchange {
  static constexpr int PITCH = SCAN_RUN + 1; // odd, to spread the runs over the banks
  Slot *slots;
  int place, crew;

  __device__ explicit Exchange(const ThreadGroup &group)
      : place(group.member & (group.crew - 1)), crew(group.crew) {
    extern __shared__ uint64_t dynamic_shared[];
    slots = reinterpret_cast<Slot *>(dynamic_shared) +
            (threadIdx.y * blockDim.x + threadIdx.x - place) * PITCH;
  }

  // From the start of this member's run.
  __device__ int moved_position(int i) const { return i * crew + place - place * SCAN_RUN; }

  template <bool ToRuns, typename V> __device__ void trade(V (&values)[SCAN_RUN]) const {
    auto slot = [&](int i, bool in_run) -> Slot & {
      unsigned element = in_run ? place * SCAN_RUN + i : i * crew + place;
      return slots[element + element / SCAN_RUN];
    };
    __syncwarp();
#pragma unroll
    for (int i = 0; i < SCAN_RUN; i++) slot(i, !ToRuns) = convert<Slot>(values[i]);
    __syncwarp();
#pragma unroll
    for (int i = 0; i < SCAN_RUN; i++) values[i] = convert<V>(slot(i, ToRuns));
  }
};

template <typename T, typename Folder>
__global__ void __launch_bounds__(BLOCK_THREADS)
    scan_lines(const __grid_constant__ Work work, const typename Folder::State *partials) {
  grid_dependency_wait();
  using Result = ScanResult<T>;
  const Folder folder{};
  ThreadGroup group(work.config);
  Part part(work, group);
  auto carry = folder.empty();
  if (partials)
    carry = merge_stored(folder, group, partials + part.line * gridDim.y,
                         part.exists ? blockIdx.y : 0, true);

  const T *x = part.elements<T>(work, LINE_INPUT);
  Result *y = part.elements<Result>(work, LINE_RESULT);
  const int64_t x_step = work.step[LINE_INPUT], y_step = work.step[LINE_RESULT];
  // The first run of a long row starts early, so that all the others are aligned.
  const int early = work.config.slack ? misalignment(x, sizeof(T) * SCAN_RUN) / sizeof(T) : 0;
  const bool exchanges = work.config.exchanges;
  const Exchange<Compute<Result>> exchange(group);
  const bool packed = !exchanges && x_step == 1 && y_step == 1 &&
                      !misalignment(x - early, sizeof(T) * SCAN_RUN) &&
                      !misalignment(y - early, sizeof(Result) * SCAN_RUN);
  const int longest = static_cast<int>(min(int64_t{work.config.span}, work.length - part.first)) +
                      work.config.slack;
  const T neutral = convert<T>(static_cast<Compute<T>>(folder.value(folder.empty())));
#pragma unroll 1
  for (int start = 0; start < longest; start += group.members * SCAN_RUN) {
    int at = start + group.member * SCAN_RUN - early;
    auto position = [&](int i) { return at + (exchanges ? exchange.moved_position(i) : i); };
    auto exists = [&](int i) { return position(i) >= 0 && position(i) < part.length; };
    bool whole_pack = packed && exists(0) && exists(SCAN_RUN - 1);
    Compute<T> run[SCAN_RUN];
    if (whole_pack) {
      auto loaded = load<SCAN_RUN>(x + at);
#pragma unroll
      for (int i = 0; i < SCAN_RUN; i++) run[i] = loaded[i];
    } else {
      T elements[SCAN_RUN];
#pragma unroll
      for (int i = 0; i < SCAN_RUN; i++)
        elements[i] = exists(i) ? x[position(i) * x_step] : neutral;
#pragma unroll
      for (int i = 0; i < SCAN_RUN; i++) run[i] = convert<Compute<T>>(elements[i]);
    }

    if (exchanges) exchange.template trade<true>(run);

    auto state = folder.empty();
#pragma unroll
    for (int i = 0; i < SCAN_RUN; i++) folder.add(state, run[i], 0);
    state = group.scan(folder, state, carry);
    Result totals[SCAN_RUN];
#pragma unroll
    for (int i = 0; i < SCAN_RUN; i++) {
      folder.add(state, run[i], 0);
      totals[i] = convert<Result>(folder.value(state));
    }

    if (exchanges) exchange.template trade<false>(totals);
    if (whole_pack) {
      store<SCAN_RUN>(y + at, [&](int i) { return totals[i]; });
    } else {
#pragma unroll
      for (int i = 0; i < SCAN_RUN; i++)
        if (exists(i)) y[position(i) * y_step] = totals[i];
    }
  }
}

template <typename T, typename Folder>
cudaError_t launch_scan_with(const ScanPlan &plan, void *scratch, cudaStream_t stream) {
  Work work(plan.lines, divide_scan(plan));
  if (work.config.chained) return launch_chained_scan<T, Folder>(work, scratch, stream);
  if (work.config.parts > 1) {
    cudaError_t error =
        launch_partials<T>(Folder{}, plan.lines, plan.dtype, work.config, scratch, stream);
    if (error != cudaSuccess) return error;
  }
  using Slot = Compute<ScanResult<T>>;
  Grid grid = grid_of(work.config, work.count);
  if (work.config.exchanges)
    grid.shared_bytes = BLOCK_THREADS * Exchange<Slot>::PITCH * sizeof(Slot);
  return launch_dependent(scan_lines<T, Folder>, grid, stream, work,
                          static_cast<const typename Folder::State *>(scratch));
}

template <typename T>
cudaError_t launch_scan_of(const ScanPlan &plan, void *scratch, cudaStream_t stream) {
  return plan.fold == FOLD_SUM
             ? launch_scan_with<T, SumFold<Compute<T>>>(plan, scratch, stream)
             : launch_scan_with<T, ProductFold<Compute<T>>>(plan, scratch, stream);
}
