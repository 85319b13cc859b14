// Reading 8 entries at any address by aligned vectors.
#pragma once

#include <stdint.h>

template <typename Stored> union Entries {
  Stored values[8];
  uint4 vectors[sizeof(Stored) / 2];
  uint32_t words[2 * sizeof(Stored)];
};

// The aligned vectors that hold the entries, which begin `skip` bytes in.
template <typename Stored> union Surroundings {
  static constexpr int count = 2 * sizeof(Stored);
  uint4 vectors[count / 4 + 1];
  uint32_t words[count + 4];

  __device__ Entries<Stored> shifted(int skip) {
#pragma unroll
    for (int i = 0; i < count + 2; i++) words[i] = skip & 8 ? words[i + 2] : words[i];
#pragma unroll
    for (int i = 0; i < count + 1; i++) words[i] = skip & 4 ? words[i + 1] : words[i];
    Entries<Stored> entries;
#pragma unroll
    for (int i = 0; i < count; i++)
      entries.words[i] = __funnelshift_r(words[i], words[i + 1], 8 * (skip % 4 & -sizeof(Stored)));
    return entries;
  }
};

template <int Count>
__device__ void read_vectors(uint4 (&to)[Count], const void *from, bool exist) {
#pragma unroll
  for (int i = 0; i < Count; i++) to[i] = exist ? static_cast<const uint4 *>(from)[i] : uint4{};
}
