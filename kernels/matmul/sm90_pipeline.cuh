// A pipeline of stages in shared memory, which producer warps fill and consumer warps empty.
#pragma once

#include "kernels/matmul/sm90.cuh"

#if SM90_CODE
// A stage, and the parity of the times that the pipeline has gone round.
struct PipelineState {
  int stages, index = 0, phase = 0;
  __device__ void advance() {
    if (++index == stages) index = 0, phase ^= 1;
  }
};

// The full and empty barriers of each stage. The `Blocks` of a cluster fill each other's stages.
template <int MostStages, int Blocks = 1> struct Pipeline {
  Barrier full[MostStages], empty[MostStages];

  // Every thread calls this, and then waits for the whole cluster.
  __device__ void initialize(int producers, int consumers) {
    // A warp would set up its barriers one after another.
    for (unsigned i = threadIdx.x / 32; i < 2 * MostStages && threadIdx.x % 32 == 0;
         i += blockDim.x / 32)
      (i % 2 ? empty : full)[i / 2].initialize(i % 2 ? Blocks * consumers : producers);
    fence_async_proxy();
  }

  // Waits until the stage is empty, and returns the barrier to arrive at once it is full.
  __device__ Barrier &acquire(PipelineState state) {
    empty[state.index].wait(state.phase ^ 1);
    return full[state.index];
  }

  // The same, for bulk copies of that many bytes.
  __device__ Barrier &acquire(PipelineState state, int bytes) {
    acquire(state).arrive_expecting(bytes);
    return full[state.index];
  }

  __device__ void wait(PipelineState state) { full[state.index].wait(state.phase); }

  // For stages that threads read themselves: each arrives, and so `initialize` counts threads.
  __device__ void release_thread(int index) { empty[index].arrive(); }

  // For stages that only wgmma reads. Every consumer warp calls this.
  __device__ void release(int index) {
    __syncwarp();
    if (threadIdx.x % 32 < Blocks)
      Blocks == 1 ? empty[index].arrive() : empty[index].arrive_in(threadIdx.x % 32);
  }
};

// Lets the tensor cores alone add all the stages to the total. `start(piece)` starts the products
// of one of the `Pieces` of the current stage, while those of the piece before still run.
template <int Pieces = 1, int Count, typename Pipeline, typename Start>
__device__ void accumulate_stages(float (&total)[Count], int stages, Pipeline &pipeline,
                                  PipelineState &state, Start start) {
  int previous = 0;
  pin(total);
  for (int i = 0; i < stages; i++, state.advance()) {
    pipeline.wait(state);
#pragma unroll
    for (int piece = 0; piece < Pieces; piece++) {
      start(piece);
      wgmma_wait<1>();
      if (piece == 0 && i > 0) pipeline.release(previous);
    }
    previous = state.index;
  }
  wgmma_wait<0>();
  pin(total);
  pipeline.release(previous);
}
#endif
