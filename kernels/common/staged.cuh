// Writing a contiguous result from inputs of which some are transposed, with whole 16-byte accesses
// on both sides, whatever the sizes. A block copies each input's part of a tile to shared memory as
// it lies. A thread then gathers one aligned pack of the result in each band of rows; since a band
// is a whole number of packs on both sides, it works out where to look only once.
#pragma once

#include "kernels/common/cp_async.cuh"
#include "kernels/common/element.cuh"
#include "kernels/common/short_divisor.cuh"
#include "kernels/common/walk.cuh"
#include "kernels/common/warp.cuh"

// Kept out of line, since every formula's loop would have a copy.
template <typename Bits, int Lanes>
__device__ __noinline__ void store_some(Bits *pack, Loaded<Bits, Lanes> values, int begin,
                                        int end) {
  __builtin_assume(__isGlobal(pack));
#pragma unroll
  for (int lane = 0; lane < Lanes; lane++)
    if (lane >= begin && lane < end) pack[lane] = values.element(lane);
}

// The walk's operands 1 to `Inputs` are read.
template <typename T, int Inputs> struct StagedTiles {
  static constexpr int CHUNK = 16, PERIOD = CHUNK / sizeof(T); // in bytes, and in elements
  static constexpr int LANES = PERIOD < 8 ? PERIOD : 8;

  // A tile's part of an input is copied in lines: its rows, its columns, or one for all of it.
  // Strides and offsets count bytes.
  struct Input {
    int64_t matrix_stride;
    uint32_t row_stride, column_stride, last_element;
    uint32_t by_rows, by_columns, line_stride; // the first two are 0 or 1
    ShortDivisor line_chunks;                  // has no value for a single line
    uint32_t chunks, start, band_stride;       // the last two in shared memory
  } input[Inputs];

  uint32_t rows, columns, tile_rows, tile_columns, band_rows, tile_bytes = 0;
  // Each row of a tile starts so many columns early at most, as two blocks that write parts of one
  // sector are slow. It is 0, or 1 less than a power of 2.
  uint32_t halo = 0;
  // A strip is a stretch of the result that threads share: part of a row, or a band of whole rows.
  uint32_t strips;
  ShortDivisor strip_packs, strip_row;
  int64_t matrices;

  static bool suit(const Walk &walk, size_t result_size) {
    constexpr int64_t FEWEST_ROWS = 48, FEWEST_ELEMENTS = 1 << 16, LONGEST_STEP = 4,
                      MOST_BLOCKS = 65535;
    const int last = walk.rank - 1, down = last - 1;
    if (walk.rank < 2 || walk.rank > 3 || walk.count < FEWEST_ELEMENTS) return false;
    const int64_t rows = walk.size[down], columns = walk.size[last], count = rows * columns;
    bool is_transposed = false;
    for (int i = 1; i <= Inputs; i++) {
      auto [fine, coarse] = std::minmax(walk.stride[i][down], walk.stride[i][last]);
      int64_t reach = (rows - 1) * walk.stride[i][down] + (columns - 1) * walk.stride[i][last];
      if (fine < 0 || (fine ? fine : coarse) > LONGEST_STEP || reach * sizeof(T) >> 31)
        return false;
      is_transposed |= fine > 0 && coarse > walk.stride[i][down];
    }
    if (!is_transposed || walk.stride[0][last] != 1 || walk.stride[0][down] != columns ||
        reinterpret_cast<uintptr_t>(walk.data[0]) % (result_size * LANES) != 0 ||
        rows < FEWEST_ROWS || count >= 1 << 30 ||
        (down > 0 &&
         (walk.stride[0][0] != count || count % LANES != 0 || walk.size[0] > MOST_BLOCKS)))
      return false;
    StagedTiles tiles(walk);
    return tiles.grid().blocks.y <= MOST_BLOCKS && tiles.grid().shared_bytes <= 48 << 10;
  }

  explicit StagedTiles(const Walk &walk)
      : rows(walk.size[walk.rank - 2]), columns(walk.size[walk.rank - 1]),
        matrices(walk.count / rows / columns) {
    // The sizes, in bytes, are the best of those timed.
    constexpr int64_t USUAL_TILE = Inputs > 1 ? 12000 * Inputs : sizeof(T) > 1 ? 20000 : 14000;
    constexpr int64_t LARGEST_TILE = 44000, SHORTEST_COLUMN = 96;
    const int64_t whole_rows = int64_t{columns} * Inputs * (SHORTEST_COLUMN + CHUNK);
    const bool is_narrow = columns <= WALK_THREADS * LANES / PERIOD && whole_rows <= LARGEST_TILE;
    is_narrow ? take_whole_rows() : cut_rows();
    constexpr int64_t SAMPLED = 8;
    int64_t sampled_bytes = 0;
    for (int i = 0; i < Inputs; i++)
      sampled_bytes += CHUNK * describe(walk, i, SAMPLED * band_rows).chunks;
    const int64_t bytes = std::max(USUAL_TILE, is_narrow ? whole_rows : 0),
                  most_bands = std::max<int64_t>(1, bytes * SAMPLED / sampled_bytes);
    tile_rows = even_share(ceil_div(rows, band_rows), most_bands) * band_rows;
    for (int i = 0; i < Inputs; i++) {
      input[i] = describe(walk, i, tile_rows);
      input[i].start = tile_bytes;
      uint32_t lines =
          input[i].line_chunks.value ? input[i].chunks / input[i].line_chunks.value : 0;
      tile_bytes += place_of(input[i].chunks, lines);
    }
  }

  Grid grid() const {
    return {dim3(ceil_div(columns + halo, tile_columns), ceil_div(rows, tile_rows), matrices),
            dim3(ceil_div(strips * strip_packs.value, WARP) * WARP), tile_bytes};
  }

  // A thread's packs in its block's tile.
  struct Tile {
    const StagedTiles &tiles;
    uint32_t offsets[Inputs][LANES];
    int at, begin, end; // where its first pack is in the result; the lanes that are in its row

    // For each pack, `make(words, results, begin, end)` works out the results from the inputs'
    // words. Only the lanes from `begin` to `end` exist.
    template <typename Result, typename Make>
    __device__ __forceinline__ void write(void *result, Make make) const {
      const int count = static_cast<int>(tiles.rows * tiles.columns);
      Result *matrix = static_cast<Result *>(result) + int64_t{blockIdx.z} * count;
      const char *band[Inputs];
      for (int i = 0; i < Inputs; i++) band[i] = shared_bytes();
      int first = at;
#pragma unroll 1
      for (uint32_t row = 0; row < tiles.tile_rows; row += tiles.band_rows) {
        Word<T> words[Inputs][LANES];
#pragma unroll
        for (int i = 0; i < Inputs; band[i] += tiles.input[i].band_stride, i++)
#pragma unroll
          for (int lane = 0; lane < LANES; lane++)
            words[i][lane] = load_word(reinterpret_cast<const T *>(band[i] + offsets[i][lane]));
        const int last = min(end, count - first);
        Result values[LANES];
        make(words, values, begin, last);
        using Bits = Unsigned<sizeof(Result)>;
        Loaded<Bits, LANES> pack;
        store<LANES>(reinterpret_cast<Result *>(&pack), [&](int lane) { return values[lane]; });
        if (last - begin == LANES)
          store_whole(matrix + first, pack);
        else if (begin < last)
          store_some(reinterpret_cast<Bits *>(matrix + first), pack, begin, last);
        first += static_cast<int>(tiles.band_rows * tiles.columns);
      }
    }
  };

  // The whole block calls this.
  __device__ __forceinline__ Tile stage(const void *const *data) const {
    const uint32_t first_row = blockIdx.y * tile_rows;
    const uint32_t first_column = blockIdx.x ? blockIdx.x * tile_columns - halo : 0;
    Source source[Inputs];
#pragma unroll
    for (int i = 0; i < Inputs; i++) {
      const char *matrix = static_cast<const char *>(data[i]) + blockIdx.z * input[i].matrix_stride;
      const uint32_t lead = reinterpret_cast<uintptr_t>(matrix) % CHUNK;
      source[i] = {matrix - lead,
                   lead + first_row * input[i].row_stride + first_column * input[i].column_stride,
                   chunk_at(lead + input[i].last_element)};
    }
    grid_dependency_wait();
#pragma unroll
    for (int i = 0; i < Inputs; i++) fetch(input[i], source[i]);
    commit_copies();

    Tile tile = {*this};
    const uint32_t strip = strip_packs.divide(threadIdx.x);
    const int column = static_cast<int>(blockIdx.x * tile_columns - (strip * columns & halo) +
                                        (threadIdx.x - strip * strip_packs.value) * LANES);
    tile.at = static_cast<int>((first_row + strip) * columns) + column;
    tile.begin = max(-column, 0);
    tile.end = strip >= strips   ? 0
               : strip_row.value ? LANES
                                 : min(static_cast<int>(columns) - column, LANES);
#pragma unroll
    for (int lane = 0; lane < LANES; lane++) {
      const bool exists = lane >= tile.begin && lane < tile.end;
      const uint32_t along = exists ? column + lane - first_column : 0;
      const uint32_t below = strip_row.divide(along);
#pragma unroll
      for (int i = 0; i < Inputs; i++)
        tile.offsets[i][lane] =
            locate(input[i], source[i], exists ? strip + below : 0, along - below * columns);
    }

    await_copies<0>();
    __syncthreads();
    return tile;
  }

private:
  // A block's matrix of an input.
  struct Source {
    const char *chunks; // from the one that has its first element
    uint32_t origin;    // the offset from there of the tile's first element
    uint32_t last_chunk;
  };

  static int64_t even_share(int64_t count, int64_t most) {
    return ceil_div(count, ceil_div(count, most));
  }

  void take_whole_rows() {
    band_rows = WALK_THREADS * LANES / columns / PERIOD * PERIOD;
    tile_columns = columns;
    strips = 1;
    strip_packs = ShortDivisor(band_rows * columns / LANES);
    strip_row = ShortDivisor(columns);
  }

  void cut_rows() {
    constexpr int SECTOR = 32 / sizeof(T), WIDEST = sizeof(T) < 8 ? 64 : 32;
    halo = columns % SECTOR ? SECTOR - 1 : 0;
    tile_columns = even_share(ceil_div(columns + halo, SECTOR), WIDEST / SECTOR) * SECTOR;
    strip_packs = ShortDivisor(tile_columns / LANES);
    strips = band_rows = WALK_THREADS / strip_packs.value / SECTOR * SECTOR;
  }

  static __device__ uint32_t chunk_at(uint32_t offset) { return offset / CHUNK * CHUNK; }

  // The gaps put the columns that neighbouring threads read in different banks.
  static __host__ __device__ uint32_t place_of(uint32_t chunk, uint32_t line) {
    return (chunk + line / LANES) * CHUNK;
  }

  // Takes the lines that make the fewest chunks.
  Input describe(const Walk &walk, int i, int64_t height) const {
    const int64_t *strides = walk.stride[i + 1], width = tile_columns + halo;
    const uint32_t down = strides[walk.rank - 2] * sizeof(T),
                   along = strides[walk.rank - 1] * sizeof(T);
    Input best = {walk.rank > 2 ? strides[0] * int64_t{sizeof(T)} : 0, down, along,
                  (rows - 1) * down + (columns - 1) * along};
    auto chunks_of = [](int64_t reach) { return ceil_div(std::max<int64_t>(reach, 1), CHUNK) + 1; };
    const int64_t row = chunks_of((width - 1) * along), column = chunks_of((height - 1) * down),
                  whole = chunks_of((width - 1) * along + (height - 1) * down);
    best.chunks = std::min({whole, height * row, width * column});
    best.band_stride = band_rows * down;
    if (best.chunks == whole) return best;
    best.by_columns = best.chunks == width * column;
    best.by_rows = !best.by_columns;
    best.line_stride = best.by_rows ? down : along;
    best.line_chunks = ShortDivisor(best.by_rows ? row : column);
    if (best.by_rows) best.band_stride = place_of(band_rows * row, band_rows);
    return best;
  }

  static __device__ char *shared_bytes() {
    extern __shared__ uint4 staged_chunks[];
    return reinterpret_cast<char *>(staged_chunks);
  }

  // What hangs over the input's edges is some other part of it, or is left out.
  static __device__ void fetch(const Input &input, const Source &source) {
    const uint32_t jump = input.line_stride - input.line_chunks.value * CHUNK;
#pragma unroll 2
    for (uint32_t chunk = threadIdx.x; chunk < input.chunks; chunk += blockDim.x) {
      const uint32_t line = input.line_chunks.divide(chunk);
      const uint32_t offset = chunk_at(source.origin + chunk * CHUNK + line * jump);
      if (offset <= source.last_chunk)
        copy_or_zero<CHUNK>(shared_bytes() + input.start + place_of(chunk, line),
                            source.chunks + offset, CHUNK);
    }
  }

  // Where an element of a tile's first band is in shared memory.
  static __device__ uint32_t locate(const Input &input, const Source &source, uint32_t row,
                                    uint32_t column) {
    const uint32_t line = row * input.by_rows + column * input.by_columns;
    return input.start + place_of(line * input.line_chunks.value, line) + source.origin +
           row * input.row_stride + column * input.column_stride -
           chunk_at(source.origin + line * input.line_stride);
  }
};
