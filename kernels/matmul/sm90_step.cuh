// A plan's elementwise step, on a warp's wgmma accumulators.
#pragma once

#include "kernels/matmul/sm90_epilogue.cuh"
#include "kernels/matmul/step.cuh"

// With a step, all three matrices have rows of whole, aligned pairs.
struct SteppedEpilogue : TileEpilogue<float> {
  Step<float> step;
  bool reads_tile; // of the step's other input, or else of the old result

  static SteppedEpilogue of(const MatmulPlan &plan) {
    return {TileEpilogue<float>::of(plan), Step<float>::of(plan),
            plan.step.other.data || (plan.beta != 0 && !plan.bias)};
  }
  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method)
  SteppedEpilogue transposed() const {
    return {TileEpilogue<float>::transposed(), step.transposed(), false};
  }

  __device__ void store_entry(int matrix, int row, int column, float sum) const {
    Finisher<float, 1> finisher(*this, step, {matrix, row, column, 0, 1});
    float sums[] = {sum};
    finisher.fetch();
    finisher.finish(sums);
  }

  // Sends for what `store_tile` will read.
  template <int Count> __device__ void prefetch(Corner at) const {
    if (!SELDOM(reads_tile)) return;
    bool is_other = step.other.data;
    int row = at.row + own_lane() / 2, column = at.column + own_lane() % 2 * 8;
    const float *sector =
        is_other ? &step.other(at.matrix, row, column) : &addend(at.matrix, row, column);
#pragma unroll
    for (int i = 0; i < 2 * Count; i += 16)
      if (row < m && column + i < n) prefetch_to_l2(sector + i);
  }

  // Stores all but the entries whose bits are set in `skipped`.
  template <int Count, typename Tile>
  __device__ void store_tile(float (&total)[Count], Corner at, Tile &staging,
                             uint64_t skipped) const {
    if (at.row >= m || at.column >= n) return;
    combine_tile(total, at);
    if (!SELDOM(step.exists())) return store_combined(total, at, staging, skipped);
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
