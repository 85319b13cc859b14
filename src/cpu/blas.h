// Products of float32 or float64 matrices with 32-bit sizes, by OpenBLAS on this module's threads.
#pragma once

#include "core/base/library.h"
#include "core/plans/matmul.h"
#include "cpu/parallel.h"

// A Library. Fedora and RHEL give the plain name to a build that uses one thread.
#define OPENBLAS_WITH(symbols)                                                                    \
  {                                                                                               \
    "libopenblas.so.0",                                                                           \
        "Products and linear algebra on the CPU need OpenBLAS (Debian and Ubuntu: libopenblas0; " \
        "Fedora and RHEL: "                                                                       \
        "openblas-threads)",                                                                      \
        symbols, {                                                                                \
      "libopenblasp.so.0", "libopenblaso.so.0"                                                    \
    }                                                                                             \
  }

Status blas_load(void);
// `parallel_for`, for work that calls OpenBLAS.
void blas_parallel_for(int64_t count, double cost, Work *work, const void *context);
// The plan has no bias.
void blas_multiply(const MatmulPlan *plan);
