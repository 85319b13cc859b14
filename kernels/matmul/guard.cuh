// The guard of `split`: what two float16 parts lose, and which entries of c that leaves in doubt.
// docs/matmul.md derives the bound.
#pragma once

#include <stdint.h>

#include "kernels/matmul/sm90_scheduler.cuh"

// Each chunk of a line, this many steps of k, is scaled by a power of two that gives its largest
// magnitude this exponent. Two parts then hold 23 bits of an entry, unless it is lossy: below 2^-2,
// and not zero. Such a one is out by at most 2^-25.
constexpr int CHUNK = 512, PEAK_EXPONENT = 14;
constexpr float LEAST_SOUND = 0x1p-2F, LOSSY_ERROR = 0x1p-25F;

enum Trait : uint32_t {
  HAS_SECOND_PART = 1,
  NOT_ONE_HOT = 2,       // a line has several non-zero entries, or one that is not a power of two
  HAS_ONE_HOT_STRIP = 4, // as in a batch with one identity
};

struct alignas(16) ChunkFacts {
  int exponent; // of the power of two that undoes the scaling
  float norm;   // the 2-norm, scaled
  uint16_t nonzero, lossy;
  uint32_t traits;
};

// In the scale of the line's largest chunk. For a row and a column, what the lossy entries cost is
// at most 2^-20 of `doubt_threshold`.
struct alignas(16) LineFacts {
  float norm;       // the largest of its chunks' 2-norms
  float loss;       // 2^20 times the sum of the 2-norms of its chunks' errors; NaN if not finite
  float root_scale; // the square root of the power of two that undoes the scaling
};

// No partial sum exceeds |a|·|b|, so an entry is proved as soon as one reaches this.
__device__ inline float doubt_threshold(const LineFacts &row, const LineFacts &column) {
  return fmaf(row.loss, column.norm, row.norm * column.loss);
}

// Of a whole operand. Lines of zeros do not count, since every method multiplies them exactly.
struct Census {
  unsigned long long lines, nonzero, lossy;
  uint32_t traits;
};

// What the product's kernels tell each other. Packing zeroes it.
struct Tallies {
  Census censuses[2];
  unsigned long long doubtful_entries;
  unsigned doubtful_tiles;
};

// What to do with two operands. Two kernels must agree on it, so it rests on integers.
struct Verdict {
  // For an exact product with a one-hot matrix, or because too many entries would be in doubt.
  bool wants_three_parts;
  bool a_is_one_hot, b_is_one_hot; // so that one part holds it
  bool a_has_second, b_has_second;
  bool is_sparse; // sums of a term or two would show the product of the second parts, if left out

  __device__ Verdict(const Census &a, const Census &b, int k)
      : wants_three_parts((a.traits | b.traits) & HAS_ONE_HOT_STRIP || is_exposed(a, b, k) ||
                          is_exposed(b, a, k)),
        a_is_one_hot(!(a.traits & NOT_ONE_HOT)), b_is_one_hot(!(b.traits & NOT_ONE_HOT)),
        a_has_second(a.traits & HAS_SECOND_PART), b_has_second(b.traits & HAS_SECOND_PART),
        is_sparse(static_cast<float>(a.nonzero) * b.nonzero < 32.F * k * a.lines * b.lines) {}

private:
  // Doubts abound where an operand loses much, and the other's sound entries often miss its own.
  __device__ static bool is_exposed(const Census &own, const Census &other, int k) {
    return 256 * own.lossy > own.nonzero && 8 * (other.nonzero - other.lossy) < 7 * other.lines * k;
  }
};

// The entries that `split` has left unwritten. They are redone one by one, or `wide` redoes the
// tiles that have any, whichever is quicker.
struct Doubts {
  struct Position {
    int matrix, row, column;
  };
  Tallies *tallies;
  int b_census;     // 0 where b is a's transpose, and 1 otherwise
  float entry_time; // to redo one, in stages of `wide` on every multiprocessor
  int capacity;     // of `entries`, which is incomplete if there are more
  Position *entries, *tiles;
  uint32_t *warps;                         // by tile: a bit for each warp that has any; zeroed
  uint64_t (*masks)[CONSUMER_WARPS][WARP]; // by tile, for those warps: a bit for each accumulator
  int down, across;

  __device__ Verdict verdict(int k) const {
    return {tallies->censuses[0], tallies->censuses[b_census], k};
  }
  __device__ int tile_number(const Work &work) const {
    return (work.matrix * down + work.row) * across + work.column;
  }
};
