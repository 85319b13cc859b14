#include "kernels/checksum.h"
#include "kernels/common/launch.cuh"

namespace {

__global__ void seal_collective(const SealPlan plan, SealTally *tally) { seal_step(&plan, tally); }

} // namespace

cudaError_t launch_seal(const SealPlan *plan, SealTally *tally, cudaStream_t stream) {
  return launch(seal_collective, {1, 1}, stream, *plan, tally);
}
