// An IndexPlan as kernels see it.
#pragma once

#include "kernels/common/element.cuh"
#include "kernels/common/fault.cuh"
#include "kernels/common/walk.cuh"
#include "kernels/index/launchers.h"

struct Indices {
  const void *data;
  bool are_wide;
  int64_t largest;
  Fault *fault;

  Indices(const IndexPlan &plan, Fault *fault_)
      : data(plan.walk.data[AT_INDEX]), are_wide(plan.index_dtype == DTYPE_INT64),
        largest(plan.size), fault(fault_) {}

  __device__ int64_t operator[](int64_t offset) const {
    return are_wide ? static_cast<const int64_t *>(data)[offset]
                    : static_cast<const int32_t *>(data)[offset];
  }
  __device__ bool allow(int64_t index) const { return index >= 1 && index <= largest; }
  __device__ bool check(int64_t index) const {
    if (!allow(index)) raise_fault(fault, FAULT_INDEX, index, largest);
    return allow(index);
  }
};

struct Indexing {
  Indices indices;
  int64_t count, length, step[AT_POSITION];
  void *target;
  const void *source;
  const int64_t *origin;
  Indexer<MAX_OPERANDS> indexer;

  // `walk` is the plan's, or has a size of 1 where the kernel goes along by itself.
  Indexing(const IndexPlan &plan, const Walk &walk, Fault *fault)
      : indices(plan, fault), count(walk.count),
        length(plan.length), step{plan.step[0], plan.step[1], plan.step[2]},
        target(walk.data[AT_TARGET]), source(walk.data[AT_SOURCE]), origin(plan.origin),
        indexer(walk) {}
};

// An element of the walk, and the line along the dimension that it lies on.
struct Line {
  const Indexing &job;
  int64_t start[MAX_OPERANDS], position, index;

  __device__ Line(const Indexing &job_, int64_t item) : job(job_) {
    job.indexer.locate(item, start);
    position = start[AT_POSITION];
    for (int i = 0; i < AT_POSITION; i++) start[i] -= position * job.step[i];
    index = index_at(position);
  }

  __device__ int64_t offset(int operand, int64_t at) const {
    return start[operand] + at * job.step[operand];
  }
  __device__ int64_t index_at(int64_t at) const { return job.indices[offset(AT_INDEX, at)]; }
  // Whether there is such a position, and it has this element's index.
  __device__ bool repeats_at(int64_t at) const {
    return at >= 0 && at < job.length && index_at(at) == index;
  }
  // For a warp that shares this element: the same for 32 positions, as bits.
  __device__ unsigned repeats_from(int64_t first) const {
    int64_t at = first + own_lane(), inside = min(max(at, int64_t{0}), job.length - 1);
    return __ballot_sync(ALL_LANES, (index_at(inside) == index) & (inside == at));
  }
  template <typename T> __device__ T &target(int64_t at) const {
    return static_cast<T *>(job.target)[offset(AT_TARGET, at)];
  }
  template <typename T> __device__ const T &source(int64_t at) const {
    return static_cast<const T *>(job.source)[offset(AT_SOURCE, at)];
  }
  // The position that an index came from, if they have been sorted.
  __device__ int64_t origin(int64_t at) const {
    return job.origin ? job.origin[offset(AT_INDEX, at)] - 1 : at;
  }

  // With no early exit, so that the loads overlap. Only short lines are searched.
  template <typename Index> __device__ bool repeats_among(int64_t begin, int count) const {
    const Index *next = static_cast<const Index *>(job.indices.data) + offset(AT_INDEX, begin);
    bool found = false;
#pragma unroll 16
    for (; count > 0; count--, next += job.step[AT_INDEX]) found |= *next == index;
    return found;
  }
  __device__ bool repeats_in(int64_t begin, int64_t end) const {
    return job.indices.are_wide ? repeats_among<int64_t>(begin, end - begin)
                                : repeats_among<int32_t>(begin, end - begin);
  }
};

inline Walk without_dimension(Walk walk, int d) {
  walk.count /= walk.size[d];
  walk.size[d] = 1;
  return walk;
}

// The dimension that is indexed; -1 if there is one position.
inline int indexed_dimension(const Walk &walk) {
  int d = walk.rank - 1;
  while (d >= 0 && walk.stride[AT_POSITION][d] == 0) d--;
  return d;
}

inline bool rows_share_an_index(const Walk &walk) {
  return walk.stride[AT_INDEX][walk.rank - 1] == 0 && walk.stride[AT_POSITION][walk.rank - 1] == 0;
}

// Unsigned, so that sums of integers wrap.
template <typename T> using Sum = std::conditional_t<is_integer<T>, unsigned, Compute<T>>;

// Adding -0 changes nothing, not even a 0.
template <typename T> __device__ Sum<T> no_term() { return -Compute<T>{0}; }

// Every lane adds all the warp's terms, in the order of the lanes.
template <typename S> __device__ S add_lanes(S sum, S term) {
#pragma unroll
  for (int lane = 0; lane < WARP; lane++) sum += __shfl_sync(ALL_LANES, term, lane);
  return sum;
}

cudaError_t launch_move(const IndexPlan &plan, Fault *fault, cudaStream_t stream);
cudaError_t launch_add(const IndexPlan &plan, Fault *fault, cudaStream_t stream);
