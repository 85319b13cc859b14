// Launching a kernel and getting that launch's own error, not one left by other code.
#pragma once

#include <atomic>
#include <cuda_runtime.h>
#include <stdint.h>

#include "kernels/common/anchor.cuh"
#include "kernels/common/dependency.cuh"

// Volta added this. Without it a kernel means the same, but may copy the parameter.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
#undef __grid_constant__
#define __grid_constant__ // NOLINT(bugprone-reserved-identifier)
#endif

struct Grid {
  dim3 blocks, threads;
  size_t shared_bytes = 0;
  dim3 cluster = 1; // in blocks; for launch_dependent only
};

// Keeps a parameter out of template deduction, so that arguments convert as in a plain call.
template <typename T> struct Exactly { using Type = T; };

// Defined by a stand-in for CUDA that looks for addresses in a launch's arguments, and would take
// stale bytes for one. Real launches leave the padding alone: in a struct with a large array of
// structs, GCC 12's builtin also clears bytes that are not padding.
extern "C" __attribute__((weak, visibility("default"))) const int scans_kernel_arguments;

template <typename T> void clear_padding([[maybe_unused]] T &argument) {
#ifdef __has_builtin
#if __has_builtin(__builtin_clear_padding)
  if (&scans_kernel_arguments) __builtin_clear_padding(&argument);
#endif
#endif
}

template <typename... Parameters>
cudaError_t launch(void (*kernel)(Parameters...), Grid grid, cudaStream_t stream,
                   typename Exactly<Parameters>::Type... arguments) {
  (clear_padding(arguments), ...);
  void *addresses[] = {&arguments...};
  return cudaLaunchKernel(reinterpret_cast<const void *>(kernel), grid.blocks, grid.threads,
                          addresses, grid.shared_bytes, stream);
}

// Whether the code that the current device runs was compiled with `grid_dependency_wait` in it. The
// answer is the same for every kernel. CUDA 12's first drivers cannot capture a dependent launch.
static inline bool supports_dependent_launch(const void *kernel) {
  enum Answer : char { UNKNOWN, YES, NO };
  static std::atomic<Answer> answers[64];
  int ordinal = 0;
  if (CUDART_VERSION < 13000 || cudaGetDevice(&ordinal) != cudaSuccess || ordinal >= 64)
    return false;
  cudaFuncAttributes attributes;
  if (answers[ordinal] == UNKNOWN && cudaFuncGetAttributes(&attributes, kernel) == cudaSuccess)
    answers[ordinal] = attributes.ptxVersion >= 90 ? YES : NO;
  return answers[ordinal] == YES;
}

// For a kernel whose shared memory is all dynamic. It is allowed the `most` that the device has, or
// another thread's request could lower that again before the launch.
inline cudaError_t allow_shared(const void *kernel, size_t bytes, int most) {
  if (bytes <= 48 << 10) return cudaSuccess;
  return cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most);
}

inline cudaLaunchAttribute cluster_attribute(dim3 blocks) {
  cudaLaunchAttribute attribute = {cudaLaunchAttributeClusterDimension};
  attribute.val.clusterDim = {blocks.x, blocks.y, blocks.z};
  return attribute;
}

// From Hopper on, the kernel may start while the one before it still runs, and waits for it by
// itself. That costs the host a microsecond less, and closes the gap between the two.
template <typename... Parameters>
cudaError_t launch_dependent(void (*kernel)(Parameters...), Grid grid, cudaStream_t stream,
                             typename Exactly<Parameters>::Type... arguments) {
  const void *function = reinterpret_cast<const void *>(kernel);
  cudaLaunchAttribute attributes[2];
  cudaLaunchConfig_t shape = {grid.blocks, grid.threads, grid.shared_bytes, stream, attributes};
  if (supports_dependent_launch(function)) {
    attributes[shape.numAttrs] = {cudaLaunchAttributeProgrammaticStreamSerialization};
    attributes[shape.numAttrs++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (grid.cluster.x * grid.cluster.y * grid.cluster.z > 1)
    attributes[shape.numAttrs++] = cluster_attribute(grid.cluster);
  (clear_padding(arguments), ...);
  void *addresses[] = {&arguments...};
  return cudaLaunchKernelExC(&shape, function, addresses);
}

__host__ __device__ constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
