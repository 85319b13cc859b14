// The processor's vector instructions, chosen at run time.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "core/base/status.h"

typedef enum { VECTORS_BASELINE, VECTORS_AVX2, VECTORS_AVX512 } VectorLevel;
extern VectorLevel vector_level; // set as the module loads

Status check_vector_setting(void);

// No iteration of the next loop depends on another.
#define SIMD _Pragma("omp simd")
#define INLINED static inline __attribute__((always_inline))

// Asks for the cache line that lies so many bytes on, which need not exist.
enum { CACHE_LINE = 64, PREFETCH_BYTES = 2048 };
INLINED void prefetch(const void *address, int64_t bytes) {
  __builtin_prefetch((const void *)((uintptr_t)address + bytes), 0, 2); // NOLINT(performance-*)
}

// The same for a stretch of lines.
INLINED void prefetch_all(const void *address, int64_t ahead, size_t bytes) {
  for (size_t line = 0; line < bytes; line += CACHE_LINE) prefetch(address, ahead + (int64_t)line);
}

// Starts the definition of a static void function that is compiled once for each level:
//   VECTORIZED(twice, (float *x, int count), (x, count)) { ... }
// No level fuses or reorders arithmetic, so all give the same bits. A sanitizer's checks keep loops
// scalar anyway.
#if defined(__x86_64__) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
#define VECTORIZED(name, parameters, arguments)                                                \
  static inline void name##_body parameters;                                                   \
  AT_LEVEL(WITH_AVX512, name##_avx512 parameters, name##_body arguments)                       \
  AT_LEVEL(WITH_AVX2, name##_avx2 parameters, name##_body arguments)                           \
  AT_LEVEL(, name##_baseline parameters, name##_body arguments)                                \
  static void name parameters {                                                                \
    static __typeof__(name) *const by_level[] = {name##_baseline, name##_avx2, name##_avx512}; \
    by_level[vector_level] arguments;                                                          \
  }                                                                                            \
  static inline void name##_body parameters
#define AT_LEVEL(target, declarator, call) \
  target __attribute__((flatten)) static void declarator { call; }
#else
#define VECTORIZED(name, parameters, arguments) static void name parameters
#endif

#define WITH_AVX2 __attribute__((target("avx2,fma,bmi2")))
#define WITH_AVX512 __attribute__((target("avx512f,avx512vl,avx512bw,avx512dq,fma,bmi2")))
