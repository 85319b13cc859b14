// Macros for arithmetic that is written once and compiled both as C and as CUDA C++.
#pragma once

#ifdef __CUDACC__
#define SHARED_FUNCTION static inline __host__ __device__
#else
#define SHARED_FUNCTION static inline
#endif

// For long code that an unrolled loop must not repeat.
#ifdef __CUDACC__
#define OUTLINED_FUNCTION static __attribute__((unused)) __noinline__ __host__ __device__
#else
#define OUTLINED_FUNCTION static inline
#endif
