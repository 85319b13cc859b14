// The backward pass, which makes the weights again from the saved statistics. One kernel owns tiles
// of queries and another tiles of keys, so every sum has one owner and a fixed order. That takes
// seven products where atomic additions would take five.
#pragma once

#include "kernels/attention/mask.cuh"
#include "kernels/attention/mma.cuh"

// One side is q and d_out, and the other k and v.
template <typename T, int Size, bool ByKey> struct BackwardShared {
  static constexpr int COLUMNS = sizeof(T) * Size > 256 ? 32 : 64;
  static constexpr int BLOCKS = sizeof(T) * Size > 128 ? 2 : 3; // on a multiprocessor
  Tile<T, BLOCK_ROWS, Size> owned[2];
  Tile<T, COLUMNS, Size> streamed[STAGES<T>][2];
  QueryTerms terms[STAGES<T>][COLUMNS];
};

#if ATTENTION_CODE
// Gives the weights of a tile, and starts the product from which their gradient comes. `terms(i)`
// is of entry i.
template <bool ByKey, typename Shared, int Count, typename Terms, typename Load>
__device__ void weigh_tile(float (&weights)[Count], float (&gradient)[Count], const Problem &p,
                           const Shared &shared, int stage, int batch, int head, int first_query,
                           int first_key, Terms terms, Load load_next) {
  start_dots<ByKey>(weights, shared.owned[0], shared.streamed[stage][0]);
  start_dots<ByKey>(gradient, shared.owned[1], shared.streamed[stage][1]);
  load_next();
  await_products<1>(weights);
  mask_scores<ByKey>(weights, p, Keys(p), batch, head, first_query, first_key);
#pragma unroll
  for (int i = 0; i < Count; i++) {
    Statistics query = terms(i).statistics;
    weights[i] = fast_exp2(fmaf(weights[i] - query.largest, p.factor, -query.log_sum));
  }
}

// Makes that product the gradient of the scaled scores.
template <int Pending, int Count, typename Terms>
__device__ void differentiate_tile(float (&gradient)[Count], const float (&weights)[Count],
                                   Terms terms) {
  await_products<Pending>(gradient);
#pragma unroll
  for (int i = 0; i < Count; i++) gradient[i] = weights[i] * (gradient[i] - terms(i).mean_gradient);
}

// The terms of one of the thread's rows, which it also leaves in the scratch for the other kernel.
template <typename T, int Size>
__device__ QueryTerms make_terms(const Problem &p, const Position &at, int row) {
  constexpr int LANES = 16 / sizeof(T);
  Rows<T> out(p.out, at.batch, at.head, at.first_row, p.queries, p.value_size);
  Rows<T> d_out(p.d_out, at.batch, at.head, at.first_row, p.queries, p.value_size);
  float dot = 0;
#pragma unroll
  for (int start = 0; start < Size; start += 4 * LANES) {
    int column = start + threadIdx.x % 4 * LANES;
    if (!out.has(row, column)) continue;
    auto a = *reinterpret_cast<const Pack<T, LANES> *>(out.at(row, column));
    auto b = *reinterpret_cast<const Pack<T, LANES> *>(d_out.at(row, column));
#pragma unroll
    for (int i = 0; i < LANES; i++) dot += convert<float>(a.lane[i]) * convert<float>(b.lane[i]);
  }
  QueryTerms terms = {{}, row_sum(dot)};
  if (row >= out.count) return terms;
  int64_t number = query_number(p, at.batch, at.head, at.first_row + row);
  terms.statistics = static_cast<const Statistics *>(p.statistics)[number];
  if (threadIdx.x % 4 == 0) static_cast<QueryTerms *>(p.scratch)[number] = terms;
  return terms;
}
#endif

template <typename T, int Size>
static __global__ void __launch_bounds__(THREADS, BackwardShared<T, Size, false>::BLOCKS)
    attention_query_gradient(const __grid_constant__ Problem p) {
#if ATTENTION_CODE
  extern __shared__ __align__(1024) unsigned char attention_memory[];
  auto &shared = *reinterpret_cast<BackwardShared<T, Size, false> *>(attention_memory);
  constexpr int COLUMNS = BackwardShared<T, Size, false>::COLUMNS;
  Position at(p, int(p.heads), true);
  int key_head = at.head / p.group, first_key = 0, loaded_key = 0;
  grid_dependency_wait();

  load_tiles<T>(shared.owned, {p.q, at.batch, at.head, at.first_row, p.queries, p.key_size},
                {p.d_out, at.batch, at.head, at.first_row, p.queries, p.value_size});
  QueryTerms terms[2] = {make_terms<T, Size>(p, at, row_of(0)),
                         make_terms<T, Size>(p, at, row_of(1))};
  HeadSums<Size> d_q = {};
  auto load = [&](int stage) {
    load_tiles<T>(shared.streamed[stage], {p.k, at.batch, key_head, loaded_key, p.keys, p.key_size},
                  {p.v, at.batch, key_head, loaded_key, p.keys, p.value_size});
    loaded_key += COLUMNS;
  };
  run_pipeline<STAGES<T>>(
      key_steps(p, Keys(p), at.first_row, COLUMNS), load, [&](int stage, auto load_next) {
        Sums<COLUMNS> weights, gradient;
        auto terms_of = [&](int i) { return terms[i / 2 % 2]; };
        weigh_tile<false>(weights, gradient, p, shared, stage, at.batch, at.head, at.first_row,
                          first_key, terms_of, load_next);
        differentiate_tile<0>(gradient, weights, terms_of);
        start_weighted(d_q, Weights<T, COLUMNS>(gradient), shared.streamed[stage][0]);
        await_totals(d_q);
        first_key += COLUMNS;
      });
  store_rows<T>({p.d_q, at.batch, at.head, at.first_row, p.queries, p.key_size}, d_q,
                {p.score_scale, p.score_scale});
#endif
}

template <typename T, int Size>
static __global__ void __launch_bounds__(THREADS, BackwardShared<T, Size, true>::BLOCKS)
    attention_key_gradient(const __grid_constant__ Problem p) {
#if ATTENTION_CODE
  extern __shared__ __align__(1024) unsigned char attention_memory[];
  auto &shared = *reinterpret_cast<BackwardShared<T, Size, true> *>(attention_memory);
  constexpr int COLUMNS = BackwardShared<T, Size, true>::COLUMNS;
  Position at(p, int(p.key_heads), false);
  // Through the queries that see these keys, in each head that shares them.
  int first_query = max(0, at.first_row - Keys(p).reach), queries = int(p.queries);
  struct Cursor {
    int head, query;
  } current = {at.head * p.group, first_query}, loaded = current;
  auto advance = [&](Cursor &cursor) {
    cursor.query += COLUMNS;
    if (cursor.query >= queries) cursor = {cursor.head + 1, first_query};
  };
  grid_dependency_wait();

  load_tiles<T>(shared.owned, {p.k, at.batch, at.head, at.first_row, p.keys, p.key_size},
                {p.v, at.batch, at.head, at.first_row, p.keys, p.value_size});
  HeadSums<Size> d_k = {}, d_v = {};
  auto load = [&](int stage) {
    int query = loaded.query + threadIdx.x;
    const auto *terms = static_cast<const QueryTerms *>(p.scratch);
    if (threadIdx.x < COLUMNS)
      copy_async(&shared.terms[stage][threadIdx.x],
                 terms + query_number(p, at.batch, loaded.head, query), query < queries);
    load_tiles<T>(shared.streamed[stage],
                  {p.q, at.batch, loaded.head, loaded.query, queries, p.key_size},
                  {p.d_out, at.batch, loaded.head, loaded.query, queries, p.value_size});
    advance(loaded);
  };
  int steps = p.group * ((queries - first_query + COLUMNS - 1) / COLUMNS);
  run_pipeline<STAGES<T>>(steps, load, [&](int stage, auto load_next) {
    Sums<COLUMNS> weights, gradient;
    auto terms_of = [&](int i) -> const QueryTerms & { return shared.terms[stage][column_of(i)]; };
    weigh_tile<true>(weights, gradient, p, shared, stage, at.batch, current.head, current.query,
                     at.first_row, terms_of, load_next);
    // In 16 bits the scores' gradient is found while the values' is added up.
    if constexpr (PARTS<T> != 1) differentiate_tile<0>(gradient, weights, terms_of);
    start_weighted(d_v, Weights<T, COLUMNS>(weights), shared.streamed[stage][1]);
    if constexpr (PARTS<T> == 1) differentiate_tile<1>(gradient, weights, terms_of);
    start_weighted(d_k, Weights<T, COLUMNS>(gradient), shared.streamed[stage][0]);
    await_totals(d_v);
    await_totals(d_k);
    advance(current);
  });
  store_rows<T>({p.d_k, at.batch, at.head, at.first_row, p.keys, p.key_size}, d_k,
                {p.score_scale, p.score_scale});
  store_rows<T>({p.d_v, at.batch, at.head, at.first_row, p.keys, p.value_size}, d_v, {1, 1});
#endif
}
