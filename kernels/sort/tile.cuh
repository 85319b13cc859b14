// A bitonic sort in shared memory. Positions break ties, which makes it stable.
#pragma once

#include <stdint.h>

constexpr int TILE_THREADS = 256;

template <typename Key> struct alignas(2 * sizeof(Key)) Entry {
  Key key;
  uint32_t position;

  // It follows every real entry, and so pads a run.
  static __device__ Entry last() { return {~Key{0}, UINT32_MAX}; }

  __device__ bool operator<(Entry other) const {
    if constexpr (sizeof(Key) == 4)
      return (uint64_t{key} << 32 | position) < (uint64_t{other.key} << 32 | other.position);
    else
      return key < other.key || (key == other.key && position < other.position);
  }
};

template <typename Key> class Tile {
public:
  static constexpr int CAPACITY = 16384 / sizeof(Key);
  // A thread holds this many entries in registers, for three stages of the network at a time.
  static constexpr int HELD_BITS = 3, HELD = 1 << HELD_BITS;

  __device__ Entry<Key> get(int at) const { return {keys[slot(at)], positions[slot(at)]}; }
  __device__ void set(int at, Entry<Key> entry) {
    keys[slot(at)] = entry.key;
    positions[slot(at)] = entry.position;
  }

  // The whole block sorts each run of 2^run_bits among the first `count` entries, a multiple of
  // both that and HELD. It synchronises before and after.
  __device__ void sort(int count, int run_bits) {
    __syncthreads();
    for (int merged = 1; merged <= run_bits; merged++) {
      int descending_bit = merged < run_bits ? 1 << merged : 0;
      for (int high = merged; high > 0; high -= HELD_BITS) {
        int low = max(high - HELD_BITS, 0);
        for (int group = threadIdx.x; group < count / HELD; group += TILE_THREADS)
          exchange(group, low, high - low, descending_bit);
        __syncthreads();
      }
    }
  }

private:
  Key keys[CAPACITY + CAPACITY / HELD];
  uint32_t positions[CAPACITY + CAPACITY / HELD];

  // The gaps spread a warp's accesses over the banks.
  static __device__ int slot(int at) { return at + (at >> HELD_BITS); }

  // The stages that compare places which differ in one of the `stages` bits from `low` up.
  __device__ void exchange(int group, int low, int stages, int descending_bit) {
    int base = (group >> low << (low + HELD_BITS)) | (group & ((1 << low) - 1));
    Entry<Key> held[HELD];
#pragma unroll
    for (int i = 0; i < HELD; i++) held[i] = get(base + (i << low));
#pragma unroll
    for (int stage = HELD_BITS - 1; stage >= 0; stage--) {
      if (stage >= stages) continue;
#pragma unroll
      for (int i = 0; i < HELD; i++) {
        int other = i | 1 << stage;
        if (other == i) continue;
        Entry<Key> a = held[i], b = held[other];
        bool swaps = (b < a) != (((base + (i << low)) & descending_bit) != 0);
        held[i] = swaps ? b : a;
        held[other] = swaps ? a : b;
      }
    }
#pragma unroll
    for (int i = 0; i < HELD; i++) set(base + (i << low), held[i]);
  }
};
