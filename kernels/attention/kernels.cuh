// The kernels of one dtype, which its own file instantiates.
#pragma once

#include "kernels/attention/backward.cuh"
#include "kernels/attention/forward.cuh"

template <typename T, int Size> Kernels attention_kernels() {
  return {{attention_forward<T, Size>, sizeof(ForwardShared<T, Size>)},
          {attention_query_gradient<T, Size>, sizeof(BackwardShared<T, Size, false>)},
          {attention_key_gradient<T, Size>, sizeof(BackwardShared<T, Size, true>)},
          attention_combine<T, Size>};
}
