// A plan as the kernels see it, and which part of it a block takes.
#pragma once

#include "kernels/attention/launchers.h"
#include "kernels/common/launch.cuh"
#include "kernels/common/warp.cuh"

// Only code for Ampere and later has bodies for the kernels.
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 800
#define ATTENTION_CODE 1
#else
#define ATTENTION_CODE 0
#endif

// A block keeps 64 queries or keys of one head, and streams the other side past them.
constexpr int BLOCK_ROWS = 64, THREADS = 4 * WARP;

// A score x has the weight 2^((x − largest)·factor − log_sum). In one number, as a log-sum-exp, the
// sum would be lost beside a mask of −1e9.
struct alignas(8) Statistics {
  float largest, log_sum;
};

// What the gradient of the keys needs of each query.
struct alignas(16) QueryTerms {
  Statistics statistics;
  float mean_gradient, unused; // Σ weight·d_weight, which is out·d_out
};

// What the splits leave in the scratch, by query and then by split.
template <int Size> struct Partial { float out[Size], largest, sum; };

struct Problem : AttentionPlan {
  float score_scale; // `scale`
  float factor;      // log₂e, times the scale unless a mask makes the scores take that first
  int group;         // heads for each key head
  int splits;        // blocks that share the keys of one tile of queries
  int tiles, all_heads, section; // of the grid: see `Position`
  void *scratch;
};

struct Kernel {
  void (*function)(Problem);
  int shared_bytes;
};

struct Kernels {
  Kernel forward, query_gradient, key_gradient;
  void (*combine)(Problem);
};

// For heads of up to `Size` elements.
template <typename T, int Size> Kernels attention_kernels();

#if ATTENTION_CODE
// Blocks go through the heads in sections that fit the L2 cache. Within a section, those with the
// most work under a causal mask start first, so that the last wave is short.
struct Position {
  int batch, head, first_row;

  __device__ Position(const Problem &p, int heads, bool last_is_longest) {
    unsigned first = blockIdx.x / (p.section * p.tiles) * p.section;
    unsigned within = blockIdx.x - first * p.tiles,
             width = min(p.section, p.all_heads - int(first));
    unsigned index = first + within % width, tile = within / width;
    batch = index / heads;
    head = index % heads;
    first_row = (last_is_longest ? p.tiles - 1 - tile : tile) * BLOCK_ROWS;
  }
};

// Counts through the batch, the heads and the queries.
__device__ inline int64_t query_number(const Problem &p, int batch, int head, int query) {
  return (batch * p.heads + head) * p.queries + query;
}

// The keys that count. It may read memory, and so comes after the wait for earlier kernels.
struct Keys {
  int count, reach; // query i sees those up to i + reach

  __device__ Keys(const Problem &p, const int64_t *length = nullptr)
      : count(int(length ? max(int64_t{0}, min(*length, p.keys)) : p.keys)),
        reach(p.causal ? count - int(p.queries) : count) {}
};

// How many steps of `columns` keys a tile of queries sees.
__device__ inline int key_steps(const Problem &p, Keys keys, int first_query, int columns) {
  int end = min(first_query + BLOCK_ROWS, int(p.queries)) + keys.reach;
  return (max(0, min(end, keys.count)) + columns - 1) / columns;
}

__device__ inline float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
#endif
