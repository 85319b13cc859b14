// Random numbers for a strided tensor. A block makes a tile's samples in row-major order in shared
// memory, and then writes them in the order in which the tensor lies.
#include "kernels/common/short_divisor.cuh"
#include "kernels/common/strided.cuh"
#include "kernels/common/warp.cuh"
#include "kernels/elementwise.h"
#include "kernels/sample.cuh"

namespace {

constexpr int TILE_BLOCKS = 2048; // of random bits

// A tensor that is not transposed counts as one row. Each row of a tile has blocks of its own,
// unless the tile has whole rows that end inside blocks: those are one stretch of samples.
struct Tiles {
  uint32_t rows = 1, columns, tile_columns, column_tiles, pitch, column_stride = 0;
  int row_bits = 0;
  ShortDivisor row_blocks; // has no value for one stretch
  Addressing address;

  Tiles(const Walk &walk, int lanes)
      : columns(walk.count), address(walk.rank, walk.size, walk.stride[GENERATED_TARGET]) {
    const int64_t *stride = walk.stride[GENERATED_TARGET];
    int last = walk.rank - 1;
    int64_t widest = std::clamp<int64_t>(walk.count / 256 / lanes, WALK_THREADS, TILE_BLOCKS);
    if (last > 0 && stride[last - 1] < stride[last]) {
      columns = walk.size[last];
      column_stride = stride[last];
      rows = walk.count / columns;
      widest = WARP - 1;
    }
    column_tiles = ceil_div(columns, widest * lanes);
    tile_columns = ceil_div(columns, column_tiles * lanes) * lanes;
    // A row may start in the middle of a block.
    int64_t skew = rows > 1 && columns % lanes != 0 ? lanes - 1 : 0;
    row_blocks =
        ShortDivisor(std::max<int64_t>(2, ceil_div(std::min(tile_columns, columns) + skew, lanes)));
    pitch = row_blocks.value | 1; // to spread a column over the banks
    while (1U << row_bits < std::min<uint32_t>(rows, WALK_THREADS) &&
           2 * row_blocks.value << row_bits <= TILE_BLOCKS)
      row_bits++;
    if (skew && column_tiles == 1 && 1 << row_bits >= lanes) row_blocks = {};
  }

  Grid grid() const {
    return {static_cast<unsigned>(ceil_div(rows, 1 << row_bits) * column_tiles), WALK_THREADS,
            (size_t{pitch} << row_bits) * sizeof(RandomBits)};
  }
};

// Calls `function` where the compiler knows the plan's distribution, and leaves out the others.
template <SampleKind Kind, int Candidate = GENERATE_UNIFORM, typename Function>
__device__ void with_random_distribution(GeneratePlan &plan, Function function) {
  constexpr bool fits = (Kind == SAMPLE_INTEGERS) == (Candidate == GENERATE_INTEGER) &&
                        (Kind == SAMPLE_FLOATS || Candidate != GENERATE_BERNOULLI);
  if constexpr (fits) {
    if (plan.distribution == Candidate) {
      plan.distribution = static_cast<Distribution>(Candidate);
      return function();
    }
  }
  if constexpr (Candidate < GENERATE_INTEGER)
    with_random_distribution<Kind, Candidate + 1>(plan, function);
}

template <SampleKind Kind>
__global__ void __launch_bounds__(WALK_THREADS)
    generate_strided(GeneratePlan plan, const __grid_constant__ Tiles tiles) {
  constexpr int lanes = SAMPLE_LANES<Kind>, BATCH = 4;
  extern __shared__ uint4 blocks[];
  auto *samples = reinterpret_cast<Sample<Kind> *>(blocks);
  const uint32_t first_row = blockIdx.x / tiles.column_tiles << tiles.row_bits;
  const uint32_t first_column = blockIdx.x % tiles.column_tiles * tiles.tile_columns;
  const uint32_t rows = min(1U << tiles.row_bits, tiles.rows - first_row);
  auto start_of = [&](uint32_t row) { return (first_row + row) * tiles.columns + first_column; };
  const bool is_one_stretch = !tiles.row_blocks.value;
  const uint32_t count =
      is_one_stretch ? (rows * tiles.columns + lanes - 1) / lanes : rows * tiles.row_blocks.value;
  grid_dependency_wait();
  plan.generator = plan_generator(&plan);
  plan.at_replay = nullptr;
  plan.chances = nullptr;
  with_random_distribution<Kind>(plan, [&] {
#pragma unroll 1
    for (uint32_t at = threadIdx.x; at < count; at += WALK_THREADS) {
      uint32_t row = tiles.row_blocks.divide(at), nth = at - row * tiles.row_blocks.value;
      Pack<Sample<Kind>, lanes> pack;
      sample_block<Kind>(plan, start_of(row) / lanes + nth, pack.lane);
      reinterpret_cast<decltype(pack) *>(samples)[row * tiles.pitch + nth] = pack;
    }
  });
  __syncthreads();

  const uint32_t row = threadIdx.x & ((1 << tiles.row_bits) - 1),
                 step = WALK_THREADS >> tiles.row_bits;
  const uint32_t columns = min(tiles.tile_columns, tiles.columns - first_column),
                 start = start_of(row);
  if (row >= rows) return;
  samples += is_one_stretch ? row * tiles.columns : row * tiles.pitch * lanes + start % lanes;
  with_dtype(plan.dtype, [&](auto tag) {
    using T = typename decltype(tag)::Type;
    uint32_t column = threadIdx.x >> tiles.row_bits;
    if (tiles.column_stride) {
      uint32_t offset[1];
      tiles.address.locate({start + column}, offset);
#pragma unroll 4
      for (; column < columns; column += step, offset[0] += step * tiles.column_stride)
        static_cast<T *>(plan.data)[offset[0]] = convert<T>(samples[column]);
    }
#pragma unroll 1
    for (; column < columns; column += BATCH * step) {
      uint32_t positions[BATCH], offsets[BATCH];
#pragma unroll
      for (int n = 0; n < BATCH; n++) positions[n] = start + column + n * step;
      tiles.address.locate(positions, offsets);
#pragma unroll
      for (int n = 0; n < BATCH; n++)
        if (column + n * step < columns)
          static_cast<T *>(plan.data)[offsets[n]] = convert<T>(samples[column + n * step]);
    }
  });
}

} // namespace

bool can_generate_strided(const StridedGeneratePlan *plan) {
  const Walk &walk = plan->walk;
  const int64_t *stride = walk.stride[GENERATED_TARGET];
  int64_t reach = 0;
  for (int d = 0; d < walk.rank; d++) reach += stride[d] * (walk.size[d] - 1);
  return reach < 1 << 30 && std::min_element(stride, stride + walk.rank) - stride >= walk.rank - 2;
}

cudaError_t launch_generate_strided(const StridedGeneratePlan *plan, cudaStream_t stream) {
  SampleKind kind = sample_kind(&plan->samples);
  Tiles tiles(plan->walk,
              kind == SAMPLE_FLOATS ? SAMPLE_LANES<SAMPLE_FLOATS> : SAMPLE_LANES<SAMPLE_DOUBLES>);
  return launch_dependent(kind == SAMPLE_FLOATS    ? generate_strided<SAMPLE_FLOATS>
                          : kind == SAMPLE_DOUBLES ? generate_strided<SAMPLE_DOUBLES>
                                                   : generate_strided<SAMPLE_INTEGERS>,
                          tiles.grid(), stream, plan->samples, tiles);
}
