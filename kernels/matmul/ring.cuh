// A ring of stages in shared memory, which one thread fills by bulk copies and warps multiply.
#pragma once

#include "kernels/matmul/hopper.cuh"

// A place in the ring, and the parity of the times it has been round.
struct Cursor {
  int stages, index = 0, parity = 0;
  __device__ void advance() {
    if (++index == stages) index = 0, parity ^= 1;
  }
};

// Whose turn it is with each stage. The `Blocks` of a cluster copy into each other's rings.
template <int MostStages, int Blocks> struct Traffic {
  Barrier filled[MostStages], emptied[MostStages];

  // Every thread calls these two.
  __device__ void open(int multiplying_warps) {
    if (threadIdx.x < MostStages) {
      filled[threadIdx.x].initialize(1);
      emptied[threadIdx.x].initialize(Blocks * multiplying_warps);
    }
    publish_to_copy_engine();
    Blocks > 1 ? synchronize_cluster() : __syncthreads();
  }
  // No block may leave while another can still signal it.
  __device__ void close() {
    if (Blocks > 1) synchronize_cluster();
  }

  // Waits until the stage is free, and returns the barrier that its copies must report to.
  __device__ Barrier &claim(Cursor cursor, int bytes) {
    emptied[cursor.index].wait(cursor.parity ^ 1);
    filled[cursor.index].arrive_expecting(bytes);
    return filled[cursor.index];
  }

  __device__ void await_filled(Cursor cursor) { filled[cursor.index].wait(cursor.parity); }

  // Every multiplying warp calls this.
  __device__ void release(int index) {
    if (threadIdx.x % 32 < Blocks) emptied[index].arrive_in(threadIdx.x % 32);
  }
};

// Lets the tensor cores alone add all the stages to the total. `start(piece)` starts the products
// of one of the `Pieces` of the stage at the cursor, while those of the piece before still run.
template <int Pieces = 1, int Count, typename Traffic, typename Start>
__device__ void sum_whole(float (&total)[Count], int stages, Traffic &traffic, Cursor &cursor,
                          Start start) {
  int previous = 0;
  pin(total);
  for (int i = 0; i < stages; i++, cursor.advance()) {
    traffic.await_filled(cursor);
#pragma unroll
    for (int piece = 0; piece < Pieces; piece++) {
      start(piece);
      await_products<1>();
      if (piece == 0 && i > 0) traffic.release(previous);
    }
    previous = cursor.index;
  }
  await_products<0>();
  pin(total);
  traffic.release(previous);
}
