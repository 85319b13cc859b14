// Reading a part of a line with several loads in flight.
#pragma once

#include "kernels/common/element.cuh"
#include "kernels/reduce/thread_group.cuh"

template <typename T> constexpr int PACK_LANES = PACK_BYTES / sizeof(T);
template <int Count> using Lanes = std::integral_constant<int, Count>;

__device__ inline int misalignment(const void *address, int bytes = PACK_BYTES) {
  return static_cast<int>(reinterpret_cast<uintptr_t>(address)) & (bytes - 1);
}

// The elements from this one to the next that starts a pack.
template <typename T> __device__ int before_packs(const T *elements) {
  return (-misalignment(elements) & (PACK_BYTES - 1)) / int{sizeof(T)};
}

// Calls `use(fetch(at), at)` for `at` from `first`, by `stride`, below `end`.
template <int Batch, typename Index, typename Fetch, typename Use>
__device__ void in_batches(Index first, Index end, int stride, Fetch fetch, Use use) {
#pragma unroll 1
  for (Index at = first; at < end; at += Batch * stride) {
    decltype(fetch(at)) fetched[Batch];
#pragma unroll
    for (int n = 0; n < Batch; n++)
      if (at + n * stride < end) fetched[n] = fetch(at + n * stride);
#pragma unroll
    for (int n = 0; n < Batch; n++)
      if (at + n * stride < end) use(fetched[n], at + n * stride);
  }
}

// Calls `use(fetch(lanes, at), at)` for this member's share of a part, in rising order. If
// `packed`, whole packs are fetched from the first aligned element of `elements` to the last.
template <int Packs, typename T, typename Fetch, typename Use>
__device__ void sweep(const ThreadGroup &group, const T *elements, int length, bool packed,
                      Fetch fetch, Use use) {
  constexpr int lanes = PACK_LANES<T>;
  auto fetch_one = [&](int at) { return fetch(Lanes<1>{}, at); };
  int done = 0;
  if (packed) {
    int head = min(length, before_packs(elements));
    done = head + (length - head) / lanes * lanes;
    in_batches<1>(group.member, head, group.members, fetch_one, use);
    in_batches<Packs>(
        head + group.member * lanes, done, group.members * lanes,
        [&](int at) { return fetch(Lanes<lanes>{}, at); }, use);
  }
  int at = done + group.member;
  // Narrow elements need more loads in flight to keep the memory busy.
  if constexpr (Packs >= 4 && sizeof(T) < sizeof(double)) {
    constexpr int batch = 4 * Packs;
#pragma unroll 1
    for (; at + (batch - 1) * group.members < length; at += batch * group.members) {
      decltype(fetch_one(at)) fetched[batch];
#pragma unroll
      for (int n = 0; n < batch; n++) fetched[n] = fetch_one(at + n * group.members);
#pragma unroll
      for (int n = 0; n < batch; n++) use(fetched[n], at + n * group.members);
    }
  }
  in_batches<2 * Packs>(at, length, group.members, fetch_one, use);
}

// Where element `at` is. Packs are always contiguous.
template <int Count, typename T>
__device__ T *element_at(Lanes<Count>, T *elements, int64_t step, int at) {
  return elements + (Count > 1 ? at : at * step);
}
