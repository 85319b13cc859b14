// The tile scheduler of the persistent kernels, with split-k.
#pragma once

#include "kernels/common/walk.cuh"
#include "kernels/matmul/sm90_gathering.cuh"

constexpr int CONSUMER_WARPS = MATMUL_TILE / 16;

// A tile, or one split of it. Rows and columns count tiles.
struct Work {
  int matrix, row, column;
  int first_stage, stages;
  int tail, split; // which of the tiles that are split, or -1; and which split of it
};

// Tiles are numbered down bands of rows, so that those in progress share their operands in L2. The
// first `whole` are one work each. The rest come split by split, for the same reason.
struct Scheduler {
  Divisor per_matrix, per_band, band_height, last_height, tails;
  int down, whole, splits, stages, split_stages, works;

  Scheduler() = default;
  Scheduler(int64_t batch, int down_, int across, int band, int stages_, int split_tiles,
            int split_stages_)
      : per_matrix(int64_t{down_} * across), per_band(int64_t{band} * across), band_height(band),
        last_height((down_ - 1) % band + 1), tails(std::max(split_tiles, 1)), down(down_),
        whole(batch * down_ * across - split_tiles), splits(ceil_div(stages_, split_stages_)),
        stages(stages_), split_stages(split_stages_), works(whole + split_tiles * splits) {}

  // Splits the last wave, if that pays.
  static Scheduler balanced(int64_t batch, int down, int across, int band, int stages,
                            int workers) {
    int64_t tiles = batch * down * across;
    int splits = matmul_tail(tiles, workers, stages).splits;
    return Scheduler(batch, down, across, band, stages, splits > 1 ? tiles % workers : 0,
                     ceil_div(stages, splits));
  }

  __device__ Work operator[](int number) const {
    Work work = {0, 0, 0, 0, stages, -1, 0};
    if (number >= whole) {
      work.tail = number - whole;
      work.split = take(work.tail, tails);
      work.first_stage = work.split * split_stages;
      work.stages = min(split_stages, stages - work.first_stage);
      number = whole + work.tail;
    }
    work.matrix = take(number, per_matrix);
    int top = take(number, per_band) * static_cast<int>(band_height.value);
    work.column =
        take(number, down - top < static_cast<int>(band_height.value) ? last_height : band_height);
    work.row = top + number;
    return work;
  }

private:
  // Returns the quotient, and leaves the remainder. Divisor::divide has a call in it, which would
  // make ptxas serialise the kernel's wgmma.
  __device__ static int take(int &number, const Divisor &divisor) {
    int quotient =
        divisor.value == 1 ? number : __umul64hi(divisor.reciprocal, static_cast<unsigned>(number));
    number -= quotient * static_cast<int>(divisor.value);
    return quotient;
  }
};

// Where the splits of 128×128 tiles meet, without waiting for each other.
struct TailSums {
  struct Tile {
    float4 sums[CONSUMER_WARPS][16][WARP];
    unsigned long long doubts[CONSUMER_WARPS][WARP];
  };
  Tile *partials;
  unsigned *arrivals; // for each warp of each tile; zeroed by an earlier kernel

  // Hands in a warp's sums. The last split to do so gets true, and the sum of all in a fixed order.
  // Only the doubts that all share remain.
  __device__ bool gather(float (&total)[64], uint64_t &doubts, int tile, int split, int splits,
                         int warp) const {
    int lane = threadIdx.x % WARP;
    Tile *first = partials + tile * splits;
#pragma unroll
    for (int i = 0; i < 64; i += 4)
      first[split].sums[warp][i / 4][lane] = {total[i], total[i + 1], total[i + 2], total[i + 3]};
    first[split].doubts[warp][lane] = doubts;
    __threadfence();
    __syncwarp();
    unsigned earlier = lane == 0 ? atomicAdd(&arrivals[tile * CONSUMER_WARPS + warp], 1) : 0;
    if (__shfl_sync(ALL_LANES, earlier, 0) + 1 < static_cast<unsigned>(splits)) return false;
    __threadfence();
#pragma unroll
    for (float &sum : total) sum = 0;
#pragma unroll 1
    for (int next = 0; next < splits; next++) {
      doubts &= __ldcg(&first[next].doubts[warp][lane]);
#pragma unroll
      for (int i = 0; i < 64; i += 4)
        add_vector(total + i, __ldcg(&first[next].sums[warp][i / 4][lane]));
    }
    return true;
  }
};
