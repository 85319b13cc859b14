// The kernel that finds the mode of each sorted line.
#include "kernels/common/walk.cuh"
#include "kernels/common/warp.cuh"
#include "kernels/statistics.h"

namespace {

constexpr int MOST_MEMBERS = 1024;

// Each row of a block takes one line: a warp, or all of a block with one row.
__global__ void __launch_bounds__(MOST_MEMBERS, 1)
    find_modes(const __grid_constant__ ModePlan plan,
               const __grid_constant__ Indexer<LINE_OPERANDS> starts) {
  __shared__ unsigned long long of_warp[MOST_MEMBERS / WARP];
  grid_dependency_wait();
  int64_t line = int64_t{blockIdx.x} * blockDim.y + threadIdx.y, offset[LINE_OPERANDS];
  if (line >= plan.lines.starts.count) return;
  starts.locate(line, offset);
  // A run's length, and then its end reversed, so that the first of the longest is the greatest.
  unsigned long long best = 0;
  for (int64_t position = threadIdx.x; position < plan.lines.length; position += blockDim.x)
    if (uint64_t length = run_ending_at(&plan.sorted, offset[LINE_INPUT], position, best >> 32))
      best = length << 32 | ~static_cast<uint32_t>(position);
  for (int distance = 1; distance < WARP; distance *= 2)
    best = max(best, __shfl_xor_sync(ALL_LANES, best, distance));
  if (blockDim.x > WARP) {
    of_warp[threadIdx.x / WARP] = best;
    __syncthreads();
    for (unsigned warp = 0; warp < blockDim.x / WARP; warp++) best = max(best, of_warp[warp]);
  }
  if (threadIdx.x == 0) write_mode(&plan, offset, ~static_cast<uint32_t>(best));
}

} // namespace

cudaError_t launch_mode(const ModePlan *plan, cudaStream_t stream) {
  constexpr int EACH = 16;
  const Walk &starts = plan->lines.starts;
  int64_t members =
      std::min<int64_t>(ceil_div(plan->lines.length, EACH * WARP) * WARP, MOST_MEMBERS);
  int64_t rows = members > WARP ? 1 : WALK_THREADS / WARP;
  return launch_dependent(find_modes, {dim3(ceil_div(starts.count, rows)), dim3(members, rows)},
                          stream, *plan, Indexer<LINE_OPERANDS>(starts));
}
