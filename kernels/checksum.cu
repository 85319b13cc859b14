// The kernel that runs a step of a collective's checksum (core/plans/checksum.h).
#include "kernels/checksum.h"
#include "kernels/common/launch.cuh"

namespace {

__global__ void checksum_collective(const ChecksumPlan plan, ChecksumTally *tally) {
  checksum_step(&plan, tally);
}

} // namespace

cudaError_t launch_checksum(const ChecksumPlan *plan, ChecksumTally *tally, cudaStream_t stream) {
  return launch(checksum_collective, {1, 1}, stream, *plan, tally);
}
