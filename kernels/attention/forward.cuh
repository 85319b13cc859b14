// The forward pass: an online softmax over tiles of keys, as in FlashAttention. Where few queries
// would leave the GPU idle, several blocks share their keys (split-k), and `combine` joins those.
#pragma once

#include "kernels/attention/mask.cuh"
#include "kernels/attention/mma.cuh"

template <typename T, int Size> struct ForwardShared {
  static constexpr int COLUMNS = sizeof(T) * Size > 256 ? 32 : 64;
  static constexpr int BLOCKS = Size > 64 ? 2 : sizeof(T) == 4 ? 3 : 4; // on a multiprocessor
  Tile<T, BLOCK_ROWS, Size> q;
  Tile<T, COLUMNS, Size> keys_and_values[STAGES<T>][2];
};

#if ATTENTION_CODE
// Keeps −∞ − −∞ from giving NaN while a query has seen nothing.
__device__ inline float finite_or_zero(float largest) { return largest == -INFINITY ? 0 : largest; }
__device__ inline float normalizer(float sum) { return sum == 0 ? 0 : 1 / sum; }
__device__ inline Statistics statistics_of(float largest, float sum) {
  return {finite_or_zero(largest), sum == 0 ? 0 : log2f(sum)};
}

// Turns scores into weights relative to each row's largest so far, and rescales what came before.
template <int Count, int Slabs>
__device__ void update_softmax(float (&scores)[Count], float (&largest)[2], float (&sum)[2],
                               Sums<SLAB> (&out)[Slabs], float factor) {
#pragma unroll
  for (int half = 0; half < 2; half++) {
    float highest = largest[half], added = 0;
#pragma unroll
    for (int i = 2 * half; i < Count; i += 4)
      highest = fmaxf(highest, fmaxf(scores[i], scores[i + 1]));
    highest = row_max(highest);
    float origin = finite_or_zero(highest), kept = fast_exp2((largest[half] - origin) * factor);
#pragma unroll
    for (int i = 0; i < Count; i++)
      if (i / 2 % 2 == half) added += scores[i] = fast_exp2((scores[i] - origin) * factor);
#pragma unroll
    for (int i = 0; i < Slabs * 32; i++)
      if (i / 2 % 2 == half) out[i / 32][i % 32] *= kept;
    largest[half] = highest;
    sum[half] = sum[half] * kept + added;
  }
}
#endif

template <typename T, int Size>
static __global__ void __launch_bounds__(THREADS, ForwardShared<T, Size>::BLOCKS)
    attention_forward(const __grid_constant__ Problem p) {
#if ATTENTION_CODE
  extern __shared__ __align__(1024) unsigned char attention_memory[];
  auto &shared = *reinterpret_cast<ForwardShared<T, Size> *>(attention_memory);
  constexpr int COLUMNS = ForwardShared<T, Size>::COLUMNS;
  Position at(p, int(p.heads), true);
  int key_head = at.head / p.group, split = blockIdx.y;
  grid_dependency_wait();
  Keys keys(p, p.length);
  int all_steps = key_steps(p, keys, at.first_row, COLUMNS),
      share = (all_steps + p.splits - 1) / p.splits;
  int steps = max(0, min(share, all_steps - split * share));
  int first_key = split * share * COLUMNS, loaded_key = first_key;

  TileLoad<T, BLOCK_ROWS, Size>(shared.q,
                                {p.q, at.batch, at.head, at.first_row, p.queries, p.key_size})
      .finish();
  HeadSums<Size> out = {};
  float largest[2] = {-INFINITY, -INFINITY}, sum[2] = {};
  auto load = [&](int stage) {
    load_tiles<T>(shared.keys_and_values[stage],
                  {p.k, at.batch, key_head, loaded_key, keys.count, p.key_size},
                  {p.v, at.batch, key_head, loaded_key, keys.count, p.value_size});
    loaded_key += COLUMNS;
  };
  run_pipeline<STAGES<T>>(steps, load, [&](int stage, auto load_next) {
    Sums<COLUMNS> scores;
    start_dots<false>(scores, shared.q, shared.keys_and_values[stage][0]);
    load_next();
    await_products<0>(scores);
    mask_scores<false>(scores, p, keys, at.batch, at.head, at.first_row, first_key);
    update_softmax(scores, largest, sum, out, p.factor);
    start_weighted(out, Weights<T, COLUMNS>(scores), shared.keys_and_values[stage][1]);
    await_totals(out);
    first_key += COLUMNS;
  });

  int64_t first = query_number(p, at.batch, at.head, at.first_row);
  Partial<Size> *partials = static_cast<Partial<Size> *>(p.scratch) + first * p.splits + split;
#pragma unroll
  for (int half = 0; half < 2; half++) {
    int row = row_of(half);
    sum[half] = row_sum(sum[half]);
    if (threadIdx.x % 4 != 0 || at.first_row + row >= p.queries) continue;
    if (p.splits == 1) {
      static_cast<Statistics *>(p.statistics)[first + row] =
          statistics_of(largest[half], sum[half]);
    } else {
      partials[row * p.splits].largest = largest[half];
      partials[row * p.splits].sum = sum[half];
    }
  }
  if (p.splits == 1) {
    store_rows<T>({p.out, at.batch, at.head, at.first_row, p.queries, p.value_size}, out,
                  {normalizer(sum[0]), normalizer(sum[1])});
  } else {
    Heads rows = {partials, 0, 0, p.splits * int{sizeof *partials / sizeof(float)}};
    store_rows<float>({rows, 0, 0, 0, p.queries - at.first_row, Size}, out, {1, 1});
  }
#endif
}

// A block for each query, and a thread for each of its elements.
template <typename T, int Size>
static __global__ void __launch_bounds__(THREADS)
    attention_combine(const __grid_constant__ Problem p) {
#if ATTENTION_CODE
  const auto *partials = static_cast<const Partial<Size> *>(p.scratch) + blockIdx.x * p.splits;
  if (threadIdx.x >= Size) return;
  grid_dependency_wait();
  float largest = -INFINITY, sum = 0, out = 0;
  for (int split = threadIdx.x % WARP; split < p.splits; split += WARP)
    largest = fmaxf(largest, partials[split].largest);
  for (int distance = 1; distance < WARP; distance *= 2)
    largest = fmaxf(largest, __shfl_xor_sync(ALL_LANES, largest, distance));
#pragma unroll 8
  for (int split = 0; split < p.splits; split++) {
    float weight = fast_exp2((partials[split].largest - finite_or_zero(largest)) * p.factor);
    sum += weight * partials[split].sum;
    out += weight * partials[split].out[threadIdx.x];
  }
  unsigned queries = p.queries, heads = p.heads, head = blockIdx.x / queries;
  Rows<T> rows(p.out, head / heads, head % heads, blockIdx.x % queries, queries, p.value_size);
  if (rows.has(0, threadIdx.x)) *rows.at(0, threadIdx.x) = convert<T>(out * normalizer(sum));
  if (threadIdx.x == 0)
    static_cast<Statistics *>(p.statistics)[blockIdx.x] = statistics_of(largest, sum);
#endif
}
