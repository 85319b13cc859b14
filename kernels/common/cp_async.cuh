// Asynchronous copies from global to shared memory, and their stand-in for GPUs before Ampere.
#pragma once

#include <stdint.h>

// Copies `present` bytes and fills the rest of `Bytes` with zeros, in the background if possible.
template <int Bytes> __device__ void copy_or_zero(void *shared, const void *global, int present) {
#if __CUDA_ARCH__ >= 800
  auto address = static_cast<uint32_t>(__cvta_generic_to_shared(shared));
  if constexpr (Bytes == 16)
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(global),
                 "r"(present)
                 : "memory");
  else
    asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;" ::"r"(address), "l"(global),
                 "r"(present), "n"(Bytes)
                 : "memory");
#else
  for (int word = 0; word < Bytes / 4; word++)
    static_cast<int *>(shared)[word] =
        4 * word < present ? static_cast<const int *>(global)[word] : 0;
#endif
}

__device__ inline void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

template <int Pending> __device__ void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
#endif
}
