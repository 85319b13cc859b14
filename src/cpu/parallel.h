// Sharing one operation among the cores.
#pragma once

#include <stdint.h>

// `cost` is that of all the work, as the bytes that a core could copy meanwhile. The most threads
// are OMP_NUM_THREADS, or else the cores that the process may use.
int useful_threads(double cost);

typedef void Work(const void *context, int64_t first, int64_t end);

// Calls `work` on ranges that together cover 0 to `count`, and returns when all have ended. The
// ranges depend on the number of threads, so results must not depend on the ranges.
void parallel_for(int64_t count, double cost, Work *work, const void *context);
