// A thread's place in a LaunchConfig, and how the members of a group combine what they hold.
#pragma once

#include <cstring>

#include "kernels/common/walk.cuh"
#include "kernels/reduce/launch_config.h"

// Lines as a kernel sees them.
struct Work {
  LaunchConfig config;
  int64_t count, length, step[LINE_OPERANDS];
  void *data[LINE_OPERANDS];
  Indexer<LINE_OPERANDS> starts;

  Work(const Lines &lines, const LaunchConfig &chosen)
      : config(chosen), count(lines.starts.count), length(lines.length), starts(lines.starts) {
    std::copy_n(lines.step, LINE_OPERANDS, step);
    std::copy_n(lines.starts.data, LINE_OPERANDS, data);
  }
};

inline Grid grid_of(const LaunchConfig &config, int64_t lines) {
  return {dim3(ceil_div(lines, int64_t{config.groups} * config.columns_per_thread), config.parts),
          config.columns ? dim3(config.groups, config.members)
                         : dim3(config.members, config.groups)};
}

// Applies a warp shuffle to every word of a value.
template <typename Value, typename Shuffle>
__device__ Value shuffled(Value value, Shuffle shuffle) {
  uint32_t words[sizeof(Value) / sizeof(uint32_t)];
  memcpy(words, &value, sizeof words);
  for (uint32_t &word : words) word = shuffle(word);
  memcpy(&value, words, sizeof words);
  return value;
}

// Every thread of the block must take part in `merge` and `scan`, with or without a line.
struct ThreadGroup {
  int index, member, members, groups;
  int spacing; // threads from one member to the next
  int crew;    // the members that share a warp

  __device__ explicit ThreadGroup(const LaunchConfig &config)
      : index(config.columns ? threadIdx.x : threadIdx.y),
        member(config.columns ? threadIdx.y : threadIdx.x), members(config.members),
        groups(config.groups), spacing(config.columns ? groups : 1) {
    crew = min(members, max(1, over(WARP, spacing)));
  }

  __device__ int64_t rank_in_grid() const { return int64_t{blockIdx.x} * groups + index; }

  // Gives member 0, or with `to_all` each member, the merger of all the members' states.
  template <typename Folder, typename State>
  __device__ State merge(const Folder &folder, State state, bool to_all = false) const {
    // Each crew merges its own states, and then those of all the crews.
#pragma unroll 1
    for (bool is_last = crew == members;; is_last = true) {
#pragma unroll 1
      for (int distance = spacing; distance < spacing * crew; distance *= 2)
        state = folder.merge(state, shuffled(state, [=](uint32_t word) {
                               return __shfl_xor_sync(ALL_LANES, word, distance);
                             }));
      if (is_last) return state;
      const State *crews = publish(state);
      if (!to_all && member >= crew) return state;
      state = folder.empty();
#pragma unroll 1
      for (int nth = member & (crew - 1); nth * crew < members; nth += crew)
        state = folder.merge(state, crews[nth * groups]);
    }
  }

  // Returns `carry` merged with the states of the members before this one, and merges all of the
  // members' states into `carry`.
  template <typename Folder, typename State>
  __device__ State scan(const Folder &folder, State state, State &carry) const {
    int place = member & (crew - 1), lane = (threadIdx.y * blockDim.x + threadIdx.x) % WARP;
    auto of_member = [=](State value, int ahead) {
      return shuffled(value, [=](uint32_t word) {
        return __shfl_sync(ALL_LANES, word, lane + ahead * spacing);
      });
    };
#pragma unroll 1
    for (int distance = 1; distance < crew; distance *= 2) {
      State earlier = of_member(state, -distance);
      if (place >= distance) state = folder.merge(earlier, state);
    }
    State in_crew = of_member(state, -1), before = carry;
    if (crew == members) {
      carry = folder.merge(carry, of_member(state, crew - 1 - place));
    } else {
      const State *crews = publish(state);
#pragma unroll 1
      for (int first = 0; first < members; first += crew, crews += groups) {
        if (first == member - place) before = carry;
        carry = folder.merge(carry, *crews);
      }
    }
    return place > 0 ? folder.merge(before, in_crew) : before;
  }

private:
  static __device__ int over(int dividend, int power_of_2) {
    return dividend >> (__ffs(power_of_2) - 1);
  }

  // Shares the state of each crew's last member. This group's are `groups` apart.
  template <typename State> __device__ const State *publish(State state) const {
    __shared__ State board[BLOCK_THREADS];
    __syncthreads(); // the last round may still be read
    if ((member & (crew - 1)) == crew - 1) board[over(member, crew) * groups + index] = state;
    __syncthreads();
    return board + index;
  }
};

// The part of a line that this thread's group works on.
struct Part {
  int64_t line, first;
  bool exists;
  int length = 0;
  int64_t offset[LINE_OPERANDS] = {}; // of the line's first element

  __device__ Part(const Work &work, const ThreadGroup &group, int columns_per_thread = 1)
      : line(group.rank_in_grid() * columns_per_thread),
        first(int64_t{blockIdx.y} * work.config.span), exists(line < work.count) {
    if (!exists) return;
    length = static_cast<int>(min(int64_t{work.config.span}, work.length - first));
    work.starts.locate(line, offset);
  }

  template <typename T> __device__ T *elements(const Work &work, int operand) const {
    return static_cast<T *>(work.data[operand]) + offset[operand] + first * work.step[operand];
  }
};
