// Reductions: one kernel folds the parts of lines and, if a result has several, a second merges
// them.
#pragma once

#include "kernels/reduce/exponentials.cuh"
#include "kernels/reduce/folds.cuh"
#include "kernels/reduce/sweep.cuh"

// Where folded states go.
struct Outlet {
  void *partials; // the states themselves, part after part and line after line; or NULL...
  Dtype dtype;    // ...for finished values of this dtype in the result
  bool positions;
};

template <typename Value>
__device__ __noinline__ void store_finished(void *result, int64_t offset, Dtype dtype,
                                            Finish finish, double bound, Value value) {
  if (finish != FINISH_AS_IS)
    value = static_cast<Value>(finish_value(finish, bound, static_cast<double>(value)));
  with_dtype(dtype, [=](auto tag) {
    using T = typename decltype(tag)::Type;
    static_cast<T *>(result)[offset] = convert<T>(value);
  });
}

template <typename Folder>
__device__ void store_result(const Folder &folder, typename Folder::State state, const Work &work,
                             const Outlet &outlet, int64_t result_offset, int64_t extra_offset) {
  store_finished(work.data[LINE_RESULT], result_offset, outlet.dtype, folder.recipe.finish,
                 folder.recipe.bound, folder.value(state));
  if constexpr (finds_position<Folder>)
    if (outlet.positions)
      static_cast<int64_t *>(work.data[LINE_EXTRA])[extra_offset] = state.position + 1;
}

// Merges the group's states for the line that is `beside` lines after the part's, and stores that.
template <typename Folder>
__device__ void conclude(const Folder &folder, typename Folder::State state, const Work &work,
                         const Outlet &outlet, const ThreadGroup &group, const Part &part,
                         int beside = 0) {
  using State = typename Folder::State;
  static_assert(sizeof(State) <= PARTIAL_BYTES);
  if constexpr (finds_position<Folder>) state.position += part.first;
  state = group.merge(folder, state);
  if (group.member > 0 || !part.exists) return;
  if (outlet.partials) {
    static_cast<State *>(outlet.partials)[(part.line + beside) * gridDim.y + blockIdx.y] = state;
  } else {
    const int64_t *stride = work.starts.stride[work.starts.rank - 1];
    store_result(folder, state, work, outlet,
                 part.offset[LINE_RESULT] + beside * stride[LINE_RESULT],
                 part.offset[LINE_EXTRA] + beside * stride[LINE_EXTRA]);
  }
}

template <typename Folder, typename T, int Count>
__device__ void add_pack(const Folder &folder, typename Folder::State &state,
                         Loaded<T, Count> loaded, int at) {
#pragma unroll
  for (int lane = 0; lane < Count; lane++) folder.add(state, loaded[lane], at + lane);
}

// A double holds the product of any four floats.
template <typename T, int Count>
__device__ void add_pack(const ProductFold<float> &, Scaled &state, Loaded<T, Count> loaded, int) {
  constexpr int AT_ONCE = Count < 4 ? Count : 4;
#pragma unroll
  for (int first = 0; first < Count; first += AT_ONCE) {
    double product = loaded[first];
#pragma unroll
    for (int lane = 1; lane < AT_ONCE; lane++) product *= loaded[first + lane];
    state = scaled_merge(state, {product, 0});
  }
}

// The bits of magnitudes are in their order, with NaN above all.
template <typename T, int Count>
__device__ void add_pack(const PlainPowersFold &folder, double &state, Loaded<T, Count> loaded,
                         int at) {
  if (sizeof(T) < sizeof(double) && folder.recipe.power == INFINITY) {
    unsigned largest = 0;
#pragma unroll
    for (int lane = 0; lane < Count; lane++)
      largest = max(largest, __float_as_uint(loaded[lane]) << 1);
    state = folder.merge(state, __uint_as_float(largest >> 1));
    return;
  }
#pragma unroll
  for (int lane = 0; lane < Count; lane++) folder.add(state, loaded[lane], at);
}

// This member's share of the part.
template <typename T, typename Folder>
__device__ auto fold_share(const Folder &folder, const Work &work, const ThreadGroup &group,
                           const Part &part) {
  const T *x = part.elements<T>(work, LINE_INPUT);
  auto state = start_state(folder, x, part.length);
  sweep<sizeof(T) == 1 ? 2 : PACKS_AT_ONCE<Folder>>(
      group, x, part.length, work.config.packed,
      [&](auto lanes, int at) {
        return load<lanes.value>(element_at(lanes, x, work.step[LINE_INPUT], at));
      },
      [&](auto loaded, int at) { add_pack(folder, state, loaded, at); });
  return state;
}

template <typename T, typename Folder>
__global__ void __launch_bounds__(BLOCK_THREADS)
    fold_lines(Folder folder, const __grid_constant__ Work work, Outlet outlet) {
  grid_dependency_wait();
  ThreadGroup group(work.config);
  Part part(work, group);
  conclude(folder, fold_share<T>(folder, work, group, part), work, outlet, group, part);
}

template <typename T, typename Folder>
__global__ void __launch_bounds__(BLOCK_THREADS)
    fold_column_packs(Folder folder, const __grid_constant__ Work work, Outlet outlet) {
  grid_dependency_wait();
  ThreadGroup group(work.config);
  Part part(work, group, COLUMNS_PER_THREAD);
  typename Folder::State states[COLUMNS_PER_THREAD];
  const T *x = part.elements<T>(work, LINE_INPUT);
#pragma unroll
  for (int lane = 0; lane < COLUMNS_PER_THREAD; lane++)
    states[lane] = start_state(folder, x + lane, part.length);
  in_batches<sizeof(T) < sizeof(float) ? 8 : 4>(
      group.member, part.length, group.members,
      [&](int at) { return load<COLUMNS_PER_THREAD>(x + at * work.step[LINE_INPUT]); },
      [&](auto loaded, int at) {
#pragma unroll
        for (int lane = 0; lane < COLUMNS_PER_THREAD; lane++)
          folder.add(states[lane], loaded[lane], at);
      });
  // The states move up instead of being indexed, which would take them out of registers.
#pragma unroll 1
  for (int beside = 0; beside < COLUMNS_PER_THREAD; beside++) {
    conclude(folder, states[0], work, outlet, group, part, beside);
#pragma unroll
    for (int lane = 1; lane < COLUMNS_PER_THREAD; lane++) states[lane - 1] = states[lane];
  }
}

template <typename Element> struct Both { Element x, y; };

template <typename T, typename Folder>
__global__ void __launch_bounds__(BLOCK_THREADS)
    fold_pairs(Folder folder, const __grid_constant__ Work work, Outlet outlet) {
  grid_dependency_wait();
  ThreadGroup group(work.config);
  Part part(work, group);
  auto state = folder.empty();
  const T *x = part.elements<T>(work, LINE_INPUT), *y = part.elements<T>(work, LINE_EXTRA);
  sweep<PACKS_AT_ONCE<Folder> / 2>(
      group, x, part.length, work.config.packed && misalignment(x) == misalignment(y),
      [&](auto lanes, int at) {
        return Both<Loaded<T, lanes.value>>{
            load<lanes.value>(element_at(lanes, x, work.step[LINE_INPUT], at)),
            load<lanes.value>(element_at(lanes, y, work.step[LINE_EXTRA], at))};
      },
      [&](auto both, int) {
#pragma unroll
        for (int lane = 0; lane < both.x.lanes; lane++)
          folder.add_pair(state, both.x[lane], both.y[lane]);
      });
  conclude(folder, state, work, outlet, group, part);
}

// The merger of `count` states in memory, for member 0 or for all.
template <typename Folder>
__device__ auto merge_stored(const Folder &folder, const ThreadGroup &group,
                             const typename Folder::State *states, int64_t count, bool to_all) {
  auto state = folder.empty();
  in_batches<PACKS_AT_ONCE<Folder>>(
      int64_t{group.member}, count, group.members, [=](int64_t at) { return states[at]; },
      [&](auto stored, int64_t) { state = folder.merge(state, stored); });
  return group.merge(folder, state, to_all);
}

template <typename Folder>
__global__ void __launch_bounds__(BLOCK_THREADS)
    merge_parts(Folder folder, const __grid_constant__ Work work, Outlet outlet, int64_t each) {
  grid_dependency_wait();
  ThreadGroup group(work.config);
  Part part(work, group);
  auto *partials = static_cast<const typename Folder::State *>(outlet.partials);
  auto state =
      merge_stored(folder, group, partials + part.line * each, part.exists ? each : 0, false);
  if (group.member == 0 && part.exists)
    store_result(folder, state, work, outlet, part.offset[LINE_RESULT], part.offset[LINE_EXTRA]);
}

// The first pass of an operation whose lines are cut: leaves the state of each part in `scratch`.
template <typename T, typename Folder>
cudaError_t launch_partials(Folder folder, const Lines &lines, Dtype dtype,
                            const LaunchConfig &config, void *scratch, cudaStream_t stream) {
  Work work(lines, divide_alike(config, lines, dtype));
  return launch_dependent(fold_lines<T, Folder>, grid_of(work.config, work.count), stream, folder,
                          work, Outlet{scratch});
}

template <typename T, Fold Kind, typename Folder>
cudaError_t launch_fold(const ReducePlan &plan, void *scratch, cudaStream_t stream) {
  Folder folder{plan.recipe};
  Work work(plan.lines, divide_reduction(plan));
  int64_t partials = count_partials(work.config, plan.lines, lines_per_result(&plan));
  Outlet outlet{partials ? scratch : nullptr, plan.result_dtype, !plan.whole};

  auto *kernel = fold_lines<T, Folder>;
  if constexpr (can_fold_column_packs(Kind, sizeof(T)))
    if (work.config.columns_per_thread > 1) kernel = fold_column_packs<T, Folder>;
  if constexpr (Kind == FOLD_SUM || Kind == FOLD_SQUARES || Kind == FOLD_POWERS)
    if (reduces_pairs(&plan)) kernel = fold_pairs<T, Folder>;
  cudaError_t error =
      launch_dependent(kernel, grid_of(work.config, work.count), stream, folder, work, outlet);
  if (error != cudaSuccess || partials == 0) return error;

  Walk results = plan.lines.starts;
  for (int d = 0; d < results.rank; d++)
    if (results.stride[LINE_RESULT][d] == 0) results.size[d] = 1;
  work.starts = Indexer<LINE_OPERANDS>(results);
  work.count /= lines_per_result(&plan);
  work.config = divide_merge(work.count, partials / work.count);
  return launch_dependent(merge_parts<Folder>, grid_of(work.config, work.count), stream, folder,
                          work, outlet, partials / work.count);
}

template <typename T>
cudaError_t launch_reduce_of(const ReducePlan &plan, void *scratch, cudaStream_t stream) {
  using V = Compute<T>;
  switch (plan.recipe.fold) {
  case FOLD_SUM: return launch_fold<T, FOLD_SUM, SumFold<V>>(plan, scratch, stream);
  case FOLD_PRODUCT: return launch_fold<T, FOLD_PRODUCT, ProductFold<V>>(plan, scratch, stream);
  case FOLD_EXTREME: return launch_fold<T, FOLD_EXTREME, ExtremeFold<V>>(plan, scratch, stream);
  default: break;
  }
  if constexpr (!is_integer<T>) {
    switch (plan.recipe.fold) {
    case FOLD_MOMENTS: return launch_fold<T, FOLD_MOMENTS, MomentsFold<V>>(plan, scratch, stream);
    case FOLD_SQUARES: return launch_fold<T, FOLD_SQUARES, SquaresFold<V>>(plan, scratch, stream);
    case FOLD_EXPONENTIALS:
      return launch_fold<T, FOLD_EXPONENTIALS, ExponentialsFold<V>>(plan, scratch, stream);
    default:
      return PlainPowersFold::suits(plan.recipe.power, sizeof(T))
                 ? launch_fold<T, FOLD_POWERS, PlainPowersFold>(plan, scratch, stream)
                 : launch_fold<T, FOLD_POWERS, PowersFold>(plan, scratch, stream);
    }
  }
  return cudaErrorInvalidValue;
}
