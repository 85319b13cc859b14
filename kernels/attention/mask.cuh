// Applying the masks to a tile of scores.
#pragma once

#include "kernels/attention/tile.cuh"

#if ATTENTION_CODE
// Makes what is hidden, or past an end, −∞. The tile's rows are keys if `ByKey`, and else queries.
template <bool ByKey, int Count>
__device__ void mask_scores(float (&scores)[Count], const Problem &p, Keys keys, int batch,
                            int head, int first_query, int first_key) {
  constexpr int query_count = ByKey ? 2 * Count : BLOCK_ROWS;
  constexpr int key_count = ByKey ? BLOCK_ROWS : 2 * Count;
  int last_query = int(p.queries) - 1, last_key = keys.count - 1;
  auto query = [&](int i) { return first_query + (ByKey ? column_of(i) : row_of(i / 2 % 2)); };
  auto key = [&](int i) { return first_key + (ByKey ? row_of(i / 2 % 2) : column_of(i)); };

  if (p.mask.data) {
    int64_t start = batch * p.mask.batch_stride + head * p.mask.head_stride;
    auto offset = [&](int i) {
      return start + min(query(i), last_query) * p.mask.query_stride +
             min(key(i), last_key) * p.mask.key_stride;
    };
    // `at(data, i)` reads the mask of entry i.
    auto apply = [&](auto at) {
      if (p.mask.is_added) {
#pragma unroll
        for (int i = 0; i < Count; i++)
          scores[i] =
              fmaf(scores[i], p.score_scale, at(static_cast<const float *>(p.mask.data), i));
      } else {
#pragma unroll
        for (int i = 0; i < Count; i++)
          if (!at(static_cast<const uint8_t *>(p.mask.data), i)) scores[i] = -INFINITY;
      }
    };
    // A mask of padding needs an address only for each of the thread's two rows.
    if (ByKey ? p.mask.query_stride == 0
              : p.mask.key_stride == 1 && first_key + key_count - 1 <= last_key)
      apply(
          [&](auto *data, int i) { return (data + offset(i & 2))[ByKey ? 0 : i / 4 * 8 + i % 2]; });
    else
      apply([&](auto *data, int i) { return data[offset(i)]; });
  }

  bool is_whole = first_key + key_count - 1 <= min(last_key, first_query + keys.reach) &&
                  (!ByKey || first_query + query_count - 1 <= last_query);
  if (is_whole) return;
#pragma unroll
  for (int i = 0; i < Count; i++)
    if (key(i) > min(last_key, query(i) + keys.reach) || (ByKey && query(i) > last_query))
      scores[i] = -INFINITY;
}
#endif
