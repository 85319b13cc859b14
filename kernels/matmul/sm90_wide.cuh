// What `split` asks of `wide`.
#pragma once

#include "kernels/matmul/guard.cuh"
#include "kernels/matmul/launchers.h"

inline Scheduler repair_scheduler(const MatmulPlan &plan, int multiprocessors) {
  return Scheduler::balanced(plan.batch, ceil_div(plan.m, MATMUL_TILE),
                             ceil_div(plan.n, MATMUL_TILE), 16, ceil_div(plan.k, MATMUL_WIDE_DEPTH),
                             multiprocessors);
}

// Computes the entries that are in doubt, or all of them where the verdict wants three parts.
cudaError_t repair_product(const MatmulPlan &plan, const Doubts &doubts, const Scheduler &scheduler,
                           const TailSums &tails, const MatmulQueue &queue);
