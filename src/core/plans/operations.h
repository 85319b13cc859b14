// The kinds of work that every backend does. A line here gives Backend the field `name`, and asks
// for `cpu_name` in src/cpu/ and `cuda_name` in src/cuda/ops/. Its plan is in core/plans/name.h,
// or in linalg.h there.
#pragma once

// clang-format off
#define OPERATIONS(X) \
  X(transfer) \
  X(copy) \
  X(batched_copy) \
  X(map) \
  X(fused) \
  X(triangle) \
  X(cross) \
  X(generate) \
  X(generate_strided) \
  X(multinomial) \
  X(histogram) \
  X(matmul) \
  X(cholesky) \
  X(substitution) \
  X(lu) \
  X(lu_result) \
  X(qr) \
  X(finite) \
  X(spectrum) \
  X(convolution) \
  X(pooling) \
  X(reduce) \
  X(scan) \
  X(softmax) \
  X(row_norm) \
  X(channel_norm) \
  X(cross_entropy) \
  X(binary_entropy) \
  X(likelihood) \
  X(optimizer) \
  X(attention) \
  X(rotary) \
  X(sort) \
  X(mode) \
  X(index) \
  X(mask)
// clang-format on
