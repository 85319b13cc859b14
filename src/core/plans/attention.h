// softmax(scale·q·kᵀ + mask)·v for each head, or its gradients. A query that sees no key gives 0.
#pragma once

#include "core/base/dtype.h"

enum { ATTENTION_ALIGNMENT = 16 };

// Batch × heads × length × size. A row is contiguous, and starts on a multiple of
// ATTENTION_ALIGNMENT bytes. Strides count elements.
typedef struct {
  void *data;
  int64_t batch_stride, head_stride, row_stride;
} Heads;

// Batch × heads × queries × keys, with any strides.
typedef struct {
  const void *data; // NULL for none
  int64_t batch_stride, head_stride, query_stride, key_stride;
  bool is_added; // float32; otherwise uint8, with 0 for what is hidden
} AttentionMask;

// Every size is at least 1, and `key_heads` divides `heads`. No result overlaps anything.
typedef struct {
  Dtype dtype;
  bool causal;   // the last query sees every key, and each one before it a key fewer
  bool backward; // reads `out`, `statistics` and `d_out`, and writes the other gradients
  double scale;
  int64_t batch, heads, key_heads, queries, keys, key_size, value_size;
  Heads q, k, v, out, d_q, d_k, d_v, d_out;
  AttentionMask mask;
  const int64_t *length; // NULL; or, forward, how many of the keys there are, as far as they go
  void *statistics;      // two float32 for each query, whose meaning is the backend's own
} AttentionPlan;
