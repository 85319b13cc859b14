// Fused attention, and rotary position embedding. Tensors are batch × heads × length × size, and
// results are new ones that the caller has made.
#pragma once

#include "core/tensor/tensor.h"

typedef struct {
  const Tensor *q, *k, *v, *out;
  const Tensor *statistics; // two float32 for each query
  const Tensor *mask;       // NULL, uint8, or added to the scores
  bool causal;
  double scale;
  const Tensor *length;                  // NULL; or, forward, one int64: the keys that count
  const Tensor *d_out, *d_q, *d_k, *d_v; // all NULL in the forward pass
} Attention;

// Checks q, k, v and the mask. STATUS_DECLINED leaves the caller to compose the work.
Status tensor_attention(const Attention *call);

typedef struct {
  const Tensor *x, *out;
  double base, offset;
  const Tensor *offset_tensor; // NULL, or one float64 in place of `offset`
  bool interleaved;            // neighbours pair up, not a row's two halves
  bool inverse;
} Rotary;

Status tensor_rotary(const Rotary *call);
