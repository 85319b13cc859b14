// Operands as the tensor cores want them, in scratch memory.
//
// A cell is 8 successive 16-bit entries of one line. An operand is cut into strips of 128 or 256
// lines, and a strip lies as cells[k / 8][part][line], filled out with zeros. So any stretch of k
// is one run of memory, which a single bulk copy moves and `wgmma` reads without bank conflicts,
// whatever the operand's own alignment and transposition.
#pragma once

#include "kernels/matmul/guard.cuh"
#include "kernels/matmul/operand.cuh"

// Only sm_90a code has bodies for the kernels that use this.
#if defined(__CUDA_ARCH_FEAT_SM90_ALL) || !defined(__CUDA_ARCH__)
#define HOPPER_CODE 1
#else
#define HOPPER_CODE 0
#endif

using Cell = uint4;
constexpr int CELL_DEPTH = 8;
constexpr int DEPTH_MULTIPLE = 64; // k is filled out to a multiple of this
constexpr int TILE_ROWS = 128;
constexpr int LINES_PER_PACKER = 16;

// How entries of `Stored` are multiplied as a sum of `Parts` numbers of type `Part`.
template <typename Stored_, typename Part_, int Parts> struct Recipe {
  using Stored = Stored_;
  using Part = Part_;
  static constexpr int parts = Parts;
  static constexpr int tile_columns = Parts == 1 ? 256 : 128;
  // Each line is scaled by a power of two, to give its yardstick this exponent.
  static constexpr int scaled_exponent = Parts == 2 ? 13 : 46;
};
using TwoParts = Recipe<float, half, 2>;
using ThreeParts = Recipe<float, nv_bfloat16, 3>;

__device__ inline float power_of_two(int exponent) {
  return __int_as_float((127 + exponent) << 23);
}

// Both numbers rounded to the 16-bit type, in one word.
template <typename Narrow> __device__ auto round_pair(float x, float y) {
  if constexpr (std::is_same_v<Narrow, half>)
    return __floats2half2_rn(x, y);
  else
    return __floats2bfloat162_rn(x, y);
}

struct Packed {
  Cell *cells;
  int *exponents; // float32 only: of each line's yardstick
  int strip_lines;
  int strips;   // in each matrix
  int matrices; // 1 where one matrix serves the whole batch
  int depth;    // cells in a line

  __host__ __device__ int64_t lines() const { return int64_t{matrices} * strips * strip_lines; }
  __host__ __device__ int packers() const { return lines() / LINES_PER_PACKER; }
  __device__ int strip_number(int matrix, int strip) const {
    return (matrices == 1 ? 0 : matrix * strips) + strip;
  }
  __device__ Cell *strip_cells(int number, int parts) const {
    return cells + int64_t{number} * depth * parts * strip_lines;
  }
};

struct Verdict {
  Method method;
  int wants_multiply_adds;
};

struct PackedOperands {
  Packed a, b;
  Census *censuses; // float32 only: one for each packer
  Verdict *verdict;
};

// Fills `packed`. For float32 that includes the verdict, and the parts that it calls for.
cudaError_t pack_operands(const MatmulPlan &plan, const PackedOperands &packed,
                          const MatmulQueue &queue);

// The float32 product by plain arithmetic, which runs only if it finds that device word set.
cudaError_t multiply_add_if_wanted(const MatmulPlan &plan, const MatmulQueue &queue,
                                   const int *wanted);
