// A plan's elementwise step, on a warp's wgmma accumulators.
#pragma once

#include "kernels/matmul/sm90_epilogue.cuh"
#include "kernels/matmul/step.cuh"

// With a step, all three matrices have rows of whole, aligned pairs.
struct SteppedEpilogue : TileEpilogue<float> {
  Step<float> step;

  static SteppedEpilogue of(const MatmulPlan &plan) {
    return {TileEpilogue<float>::of(plan), Step<float>::of(plan)};
  }
  SteppedEpilogue transposed() const {
    return {TileEpilogue<float>::transposed(), step.transposed()};
  }

  __device__ void store_entry(int matrix, int row, int column, float sum) const {
    Finisher<float, 1> finisher(*this, step, {matrix, row, column, 0, 1});
    float sums[] = {sum};
    finisher.fetch();
    finisher.finish(sums);
  }

  // Sends for what `store_tile` will read.
  template <int Count> __device__ void prefetch(Corner at) const {
    int row = at.row + own_lane() / 2;
    auto fetch = [&](const auto &matrix) {
#pragma unroll
      for (int i = 0; i < 2 * Count; i += 64) {
        int column = at.column + i + own_lane() % 2 * 32;
        if (row < m && column < n) prefetch_to_l2(&matrix(at.matrix, row, column));
      }
    };
    if (step.other.data) fetch(step.other);
    if (beta != 0 && addend.column_stride == 1) fetch(addend);
  }

  // Stores all but the entries whose bits are set in `skipped`.
  template <int Count, typename Tile>
  __device__ void store_tile(float (&total)[Count], Corner at, Tile &staging,
                             uint64_t skipped) const {
    if (at.row >= m || at.column >= n) return;
    combine_tile(total, at);
    if (!step.exists()) return store_combined(total, at, staging, skipped);
    // The formulas' code is long, so it serves each piece in turn, as the registers move down.
    constexpr int piece = 16;
    Pairs pairs(at, m, min(n, at.column + 2 * Count)), ahead = pairs;
    float next[piece] = {};
    if (step.other.data) ahead.load(next, step.other);
#pragma unroll 1
    for (int left = Count; left > 0;
         left -= piece, pairs.move_right(2 * piece), skipped >>= piece) {
      float values[piece], others[piece];
#pragma unroll
      for (int i = 0; i < piece; i++) values[i] = total[i], others[i] = next[i];
#pragma unroll
      for (int i = piece; i < Count; i++) total[i - piece] = total[i];
      ahead.move_right(2 * piece);
      if (step.other.data) ahead.load(next, step.other);
      if (step.keeps_product) pairs.store(values, c, skipped);
      step.apply(values, others);
      pairs.store(values, step.result, skipped);
    }
  }
};
