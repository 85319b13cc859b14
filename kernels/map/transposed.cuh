// Reading inputs that run down the columns of a contiguous result, with whole 16-byte accesses on
// both sides, whatever the sizes. A block copies a tile's columns to shared memory as they lie. A
// thread then gathers one aligned pack of the result in each band of rows; since a band is a whole
// number of packs, it works out where to look only once.
#pragma once

#include "kernels/common/cp_async.cuh"
#include "kernels/common/element.cuh"
#include "kernels/common/short_divisor.cuh"
#include "kernels/common/walk.cuh"
#include "kernels/common/warp.cuh"

// The walk's operands 1 to `Inputs` are read.
template <typename T, int Inputs> struct TransposedTiles {
  static constexpr int LANES = sizeof(T) == 1 ? 8 : 16 / sizeof(T), CHUNK = 16;
  static constexpr int WIDEST = sizeof(T) == 8 ? 64 : 128;

  uint32_t rows, columns, tile_rows, tile_columns, band_rows, staged_columns, input_bytes;
  // A strip is a stretch of the result that threads share: part of a row, or a band of whole rows.
  uint32_t strips, strip_reach;
  ShortDivisor strip_packs, strip_row, column_chunks;
  int64_t matrices, column_stride[Inputs], matrix_stride[Inputs];
  uint32_t row_stride[Inputs]; // 1, or 0 for a repeated row

  static bool suit(const Walk &walk, size_t result_size) {
    constexpr int64_t FEWEST_ROWS = 48, FEWEST_ELEMENTS = 1 << 16, MOST_TILES = 65535;
    int last = walk.rank - 1, down = last - 1;
    if (walk.rank < 2 || walk.rank > 3 || walk.count < FEWEST_ELEMENTS) return false;
    int64_t count = walk.size[down] * walk.size[last];
    bool is_transposed = false;
    for (int i = 1; i <= Inputs; i++) {
      if (walk.stride[i][down] != 0 && walk.stride[i][down] != 1) return false;
      is_transposed |= walk.stride[i][down] == 1 && walk.stride[i][last] > 1;
    }
    return is_transposed && walk.stride[0][last] == 1 && walk.stride[0][down] == walk.size[last] &&
           reinterpret_cast<uintptr_t>(walk.data[0]) % (result_size * LANES) == 0 &&
           (down == 0 ||
            (walk.stride[0][0] == count && count % LANES == 0 && walk.size[0] <= MOST_TILES)) &&
           walk.size[down] >= FEWEST_ROWS && count < 1 << 30 &&
           walk.size[down] / TransposedTiles(walk).tile_rows < MOST_TILES;
  }

  explicit TransposedTiles(const Walk &walk)
      : rows(walk.size[walk.rank - 2]), columns(walk.size[walk.rank - 1]),
        matrices(walk.count / rows / columns) {
    // The best of those timed.
    constexpr int64_t widest = std::min<int64_t>(64, 256 / Inputs / sizeof(T));
    constexpr int64_t tile_bytes = sizeof(T) == 8 || Inputs == 2 ? 32768 : 16384;
    if (columns <= WIDEST) {
      band_rows = WALK_THREADS / columns * LANES;
      tile_columns = staged_columns = columns;
      strips = 1;
      strip_reach = band_rows * columns;
      strip_packs = ShortDivisor(strip_reach / LANES);
      strip_row = ShortDivisor(columns);
    } else {
      strip_packs = ShortDivisor(ceil_div(columns, ceil_div(columns, widest) * LANES));
      strips = band_rows = WALK_THREADS / strip_packs.value / LANES * LANES;
      tile_columns = strip_packs.value * LANES;
      staged_columns = tile_columns + LANES - 1; // a pack belongs to the tile where it starts
      strip_reach = columns;
    }
    int64_t most_bands =
        std::max<int64_t>(1, tile_bytes / sizeof(T) / Inputs / tile_columns / band_rows);
    int64_t bands = ceil_div(rows, band_rows);
    tile_rows = ceil_div(bands, ceil_div(bands, most_bands)) * band_rows;
    column_chunks = ShortDivisor(ceil_div(tile_rows * sizeof(T), CHUNK) + 1);
    input_bytes = column_start(staged_columns);
    for (int i = 0; i < Inputs; i++) {
      matrix_stride[i] = walk.rank > 2 ? walk.stride[i + 1][0] : 0;
      row_stride[i] = walk.stride[i + 1][walk.rank - 2];
      column_stride[i] = walk.stride[i + 1][walk.rank - 1];
    }
  }

  Grid grid() const {
    return {dim3(ceil_div(columns, tile_columns), ceil_div(rows, tile_rows), matrices),
            dim3(ceil_div(strips * strip_packs.value, WARP) * WARP), size_t{Inputs} * input_bytes};
  }

  // Calls `use(elements, at, count)` for each of this thread's packs: the inputs' lanes, where it
  // is in the result, and how many lanes exist.
  template <typename Use> __device__ void each_pack(const void *const *inputs, Use use) const {
    extern __shared__ uint4 staged_chunks[];
    __shared__ Column table[Inputs][WIDEST + LANES];
    char *staged = reinterpret_cast<char *>(staged_chunks);
    const uint32_t first_column = blockIdx.x * tile_columns;
    const uint32_t needed = min(staged_columns, columns - first_column + LANES - 1);
#pragma unroll 1
    for (uint32_t nth = threadIdx.x; nth < needed; nth += blockDim.x) {
#pragma unroll
      for (int i = 0; i < Inputs; i++)
        table[i][nth] = locate(i, static_cast<const T *>(inputs[i]), nth);
    }
    __syncthreads();
    grid_dependency_wait();
#pragma unroll 2
    for (uint32_t at = threadIdx.x; at < needed * column_chunks.value; at += blockDim.x) {
      uint32_t nth = column_chunks.divide(at);
      int skipped = static_cast<int>(at - nth * column_chunks.value) * CHUNK;
#pragma unroll
      for (int i = 0; i < Inputs; i++) {
        const Column column = table[i][nth];
        if (skipped >= column.bytes || is_row(i)) continue;
        char *to = staged + (column.start & -CHUNK) + skipped;
        int bytes = min(column.bytes - skipped, CHUNK);
        // What all blocks read must come through their own caches, which asynchronous copies skip.
        if (Inputs > 1 && !column_stride[i])
          *reinterpret_cast<Loaded<char, CHUNK> *>(to) =
              load<CHUNK>(column.chunks + skipped, bytes);
        else
          copy_or_zero<CHUNK>(to, column.chunks + skipped, bytes);
      }
    }
    commit_copies();
#pragma unroll
    for (int i = 0; i < Inputs; i++) {
      for (uint32_t nth = threadIdx.x; is_row(i) && nth < needed; nth += blockDim.x) {
        const Column column = table[i][nth];
        *reinterpret_cast<T *>(staged + column.start) =
            *reinterpret_cast<const T *>(column.chunks + column.start % CHUNK);
      }
    }

    uint32_t strip = strip_packs.divide(threadIdx.x);
    uint32_t origin = (blockIdx.y * tile_rows + strip) * columns + first_column;
    uint32_t into_strip = (threadIdx.x - strip * strip_packs.value) * LANES + (-origin % LANES);
    await_copies<0>();
    __syncthreads();
    if (strip >= strips || first_column + into_strip >= strip_reach) return;
    uint32_t offsets[Inputs][LANES];
#pragma unroll
    for (int lane = 0; lane < LANES; lane++) {
      uint32_t below = strip_row.divide(into_strip + lane);
#pragma unroll
      for (int i = 0; i < Inputs; i++)
        offsets[i][lane] = table[i][into_strip + lane - below * columns].start +
                           (strip + below) * row_stride[i] * uint32_t{sizeof(T)};
    }

    const uint32_t count = rows * columns;
    uint32_t at = origin + into_strip;
#pragma unroll 1
    for (uint32_t row = 0; row < tile_rows && at < count;
         row += band_rows, at += band_rows * columns) {
      Compute<T> elements[Inputs][LANES];
#pragma unroll
      for (int i = 0; i < Inputs; i++) {
        const char *band = staged + row * row_stride[i] * uint32_t{sizeof(T)};
#pragma unroll
        for (int lane = 0; lane < LANES; lane++)
          elements[i][lane] =
              value_of<T>(load_word(reinterpret_cast<const T *>(band + offsets[i][lane])));
      }
      use(elements, int64_t{blockIdx.z} * count + at, static_cast<int>(count - at));
    }
  }

private:
  __device__ bool is_row(int input) const { return Inputs > 1 && !row_stride[input]; }

  // The gaps put the columns that neighbouring threads read in different banks.
  __host__ __device__ uint32_t column_start(uint32_t column) const {
    return (column * column_chunks.value + column / LANES) * CHUNK;
  }

  struct alignas(CHUNK) Column {
    const char *chunks; // from the one that has its first element
    int bytes;          // from there to the end of its last
    int start;          // of its first element in shared memory
  };

  // Past the last column come the first ones again, a row further down.
  __device__ Column locate(int input, const T *data, uint32_t nth) const {
    uint32_t column = blockIdx.x * tile_columns + nth, row = blockIdx.y * tile_rows;
    if (column >= columns) column -= columns, row++;
    data +=
        blockIdx.z * matrix_stride[input] + column * column_stride[input] + row * row_stride[input];
    int lead = static_cast<int>(reinterpret_cast<uintptr_t>(data) % CHUNK);
    uint32_t length = row_stride[input] ? min(rows - row, tile_rows) : 1;
    return {reinterpret_cast<const char *>(data) - lead,
            length ? lead + static_cast<int>(length * sizeof(T)) : 0,
            static_cast<int>(input * input_bytes + column_start(nth)) + lead};
  }
};
