// Finding the lanes of a warp that have the same key. A ballot for each bit beats the instruction
// for this, whose time grows with the number of distinct keys.
#pragma once

#include "kernels/common/warp.cuh"

// By the key's low `Bits` bits.
template <int Bits> __device__ unsigned find_peers(unsigned key) {
  unsigned peers = ALL_LANES;
#pragma unroll
  for (int bit = 0; bit < Bits; bit++) {
    unsigned alike; // in C++ this takes twice the instructions
    asm volatile("{\n.reg .pred is_set;\nand.b32 %0, %1, %2;\nsetp.ne.u32 is_set, %0, 0;\n"
                 "vote.sync.ballot.b32 %0, is_set, -1;\n@!is_set not.b32 %0, %0;\n}"
                 : "=r"(alike)
                 : "r"(key), "r"(1U << bit));
    peers &= alike;
  }
  return peers;
}

__device__ inline unsigned find_peers(unsigned key, unsigned largest) {
  constexpr int AT_ONCE = 4;
  unsigned peers = ALL_LANES;
#pragma unroll 1
  for (; largest; key >>= AT_ONCE, largest >>= AT_ONCE) peers &= find_peers<AT_ONCE>(key);
  return peers;
}
