// Visiting a walk with any strides and alignment at close to a copy's speed. A thread takes `Each`
// elements, one at a time, so that a warp's accesses are adjacent whatever the row length; an
// operand that is transposed to the result is read along its own rows, and turned in shared memory.
#pragma once

#include <cstdlib>

#include "kernels/common/element.cuh"
#include "kernels/common/retry.h"
#include "kernels/common/walk.cuh"

inline int log2_above(int64_t number) { return number > 1 ? 64 - __builtin_clzll(number - 1) : 0; }

// Where one operand keeps item i < 2^31: at i·stride + Σ (i / span)·jump, modulo 2^32. There is a
// term only for each dimension at whose end the operand jumps, so a contiguous one divides nothing.
struct Addressing {
  uint32_t stride = 0;
  int terms = 0;
  struct {
    uint32_t reciprocal, shift, jump;
  } term[MAX_RANK - 1] = {};

  Addressing() = default;
  Addressing(int rank, const int64_t *sizes, const int64_t *strides) {
    int64_t span = 1, continuation = 0;
    for (int d = rank - 1; d >= 0; span *= sizes[d--]) {
      if (sizes[d] == 1) continue;
      auto jump = static_cast<uint32_t>(strides[d] - continuation);
      continuation = strides[d] * sizes[d];
      if (span == 1) {
        stride = jump;
      } else if (jump != 0) {
        int bits = log2_above(span);
        term[terms++] = {static_cast<uint32_t>(ceil_div(int64_t{1} << (31 + bits), span)),
                         static_cast<uint32_t>(bits - 1), jump};
      }
    }
  }

  template <int Count>
  __device__ void locate(const uint32_t (&items)[Count], uint32_t (&offsets)[Count]) const {
#pragma unroll
    for (int n = 0; n < Count; n++) offsets[n] = items[n] * stride;
#pragma unroll 1
    for (int t = 0; t < terms; t++) {
#pragma unroll
      for (int n = 0; n < Count; n++)
        offsets[n] += (__umulhi(items[n], term[t].reciprocal) >> term[t].shift) * term[t].jump;
    }
  }

  __device__ uint32_t of_block() const {
    uint32_t offset[1];
    locate({blockIdx.x}, offset);
    return offset[0];
  }
};

// A walk that `in_pieces` has passed. Its items are elements, or else tiles whose columns run along
// the walk's last dimension, and whose rows along the finest of a transposed operand.
template <int Operands> struct Strided {
  uint32_t items;
  Addressing address[Operands];
  int row_bits = 0, column_bits = 0; // the logarithms of a tile's sides; 0 without tiles
  uint32_t rows = 0, columns = 0, row_stride[Operands] = {}, column_stride[Operands] = {};
  Addressing first_row, first_column;
  int transposed[Operands] = {};

  // Tiles need to know the elements that a thread takes; there are none without that.
  explicit Strided(const Walk &walk, int each = 0) : items(walk.count) {
    int across = each ? transposed_dimension(walk) : -1, last = walk.rank - 1;
    if (across < 0) {
      for (int i = 0; i < Operands; i++) address[i] = {walk.rank, walk.size, walk.stride[i]};
      return;
    }
    rows = walk.size[across];
    columns = walk.size[last];
    shape_tiles(log2_above(each));
    int64_t tiles[MAX_RANK];
    std::copy_n(walk.size, walk.rank, tiles);
    tiles[across] = ceil_div(rows, 1 << row_bits);
    tiles[last] = ceil_div(columns, 1 << column_bits);
    items = items / rows / columns * tiles[across] * tiles[last];
    auto by_tiles = [&](const int64_t *strides, int64_t down, int64_t along) {
      int64_t scaled[MAX_RANK] = {};
      if (strides) std::copy_n(strides, walk.rank, scaled);
      scaled[across] = down * (1 << row_bits);
      scaled[last] = along * (1 << column_bits);
      return Addressing(walk.rank, tiles, scaled);
    };
    first_row = by_tiles(nullptr, 1, 0);
    first_column = by_tiles(nullptr, 0, 1);
    for (int i = 0; i < Operands; i++) {
      const int64_t *strides = walk.stride[i];
      address[i] = by_tiles(strides, strides[across], strides[last]);
      row_stride[i] = strides[across];
      column_stride[i] = strides[last];
      transposed[i] = i > 0 && runs_across(strides, across, last);
    }
  }

  Grid grid(int each, size_t word_size) const {
    if (!row_bits) return walk_grid(items, each);
    return {items, WALK_THREADS, (WALK_THREADS * each + (size_t{1} << row_bits)) * word_size};
  }

private:
  static bool runs_across(const int64_t *strides, int across, int last) {
    return strides[across] != 0 && std::abs(strides[across]) < std::abs(strides[last]);
  }

  // With short sides or few elements, the cache does as well as tiles.
  static int transposed_dimension(const Walk &walk) {
    constexpr int64_t SHORTEST_SIDE = 8, FEWEST_ELEMENTS = 1 << 14;
    int last = walk.rank - 1;
    if (walk.count < FEWEST_ELEMENTS || walk.size[last] < SHORTEST_SIDE) return -1;
    for (int i = 1; i < Operands; i++)
      for (int d = last - 1; d >= 0; d--)
        if (runs_across(walk.stride[i], d, last) && std::abs(walk.stride[i][d]) < SHORTEST_SIDE &&
            walk.size[d] >= SHORTEST_SIDE)
          return d;
    return -1;
  }

  // The squarest that hangs over the edges little. Neither side is longer than the block.
  void shape_tiles(int each_bits) {
    int thread_bits = log2_above(WALK_THREADS), area_bits = thread_bits + each_bits;
    double least = 0;
    for (int bits = thread_bits; bits >= each_bits; bits--) {
      int64_t width = 1 << bits, height = 1 << (area_bits - bits);
      double cost = static_cast<double>(ceil_div(columns, width) * ceil_div(rows, height)) *
                    (1 + 12.0 / width + 8.0 / height);
      if (least > 0 && cost >= least) continue;
      least = cost;
      column_bits = bits;
      row_bits = area_bits - bits;
    }
  }
};

// One thread's elements. Only the first `count` exist; the others repeat some that do, so that
// loads need no conditions.
template <int Each, int Operands> struct Share {
  const Strided<Operands> &walk;
  int count;
  uint32_t last_row = 0, last_column = 0; // in this tile

  __device__ explicit Share(const Strided<Operands> &walk_) : walk(walk_) {
    if (!walk.row_bits) {
      count = (static_cast<int>(walk.items - first_item()) + WALK_THREADS - 1) / WALK_THREADS;
      return;
    }
    last_row = walk.rows - 1 - walk.first_row.of_block();
    last_column = walk.columns - 1 - walk.first_column.of_block();
    Spot spot(walk.column_bits);
    bool inside = spot.inner <= last_column && spot.outer <= last_row;
    count = inside ? ((last_row - spot.outer) >> (__ffs(spot.step) - 1)) + 1 : 0;
  }

  __device__ void locate(int operand, uint32_t (&offsets)[Each]) const {
    if (!walk.row_bits) {
      uint32_t items[Each];
#pragma unroll
      for (int n = 0; n < Each; n++)
        items[n] = min(first_item() + n * WALK_THREADS, walk.items - 1);
      return walk.address[operand].locate(items, offsets);
    }
    bool turned = walk.transposed[operand];
    uint32_t down = walk.row_stride[operand], along = walk.column_stride[operand];
    Spot spot(turned ? walk.row_bits : walk.column_bits);
    uint32_t first = walk.address[operand].of_block() +
                     min(spot.inner, turned ? last_row : last_column) * (turned ? down : along);
    uint32_t last = turned ? last_column : last_row, stride = turned ? along : down;
#pragma unroll
    for (int n = 0; n < Each; n++)
      offsets[n] = first + min(spot.outer + n * spot.step, last) * stride;
  }

  // The whole block must then call `turn`, best after all its loads have been issued. Offsets are
  // negative in a flipped operand.
  template <typename T, typename W>
  __device__ void load(const T *data, const uint32_t (&offsets)[Each], W (&words)[Each]) const {
#pragma unroll
    for (int n = 0; n < Each; n++) words[n] = load_word(data + static_cast<int32_t>(offsets[n]));
  }

  // Hands what was loaded from a transposed operand to the threads that write it.
  template <typename W> __device__ void turn(int operand, W (&words)[Each]) const {
    if (!walk.transposed[operand]) return;
    extern __shared__ uint64_t dynamic_shared[];
    W *tile = reinterpret_cast<W *>(dynamic_shared);
    uint32_t pitch = (1 << walk.column_bits) + 1; // odd, to spread a column over the banks
    Spot from(walk.row_bits), to(walk.column_bits);
    if (operand > 1) __syncthreads(); // an earlier operand may still be read
#pragma unroll
    for (int n = 0; n < Each; n++) tile[from.inner * pitch + from.outer + n * from.step] = words[n];
    __syncthreads();
#pragma unroll
    for (int n = 0; n < Each; n++) words[n] = tile[(to.outer + n * to.step) * pitch + to.inner];
  }

  // Writes `value(n)` for each element to operand 0.
  template <typename T, typename Value> __device__ void store(T *data, Value value) const {
    uint32_t offsets[Each];
    locate(0, offsets);
#pragma unroll
    for (int n = 0; n < Each; n++)
      if (n < count) data[offsets[n]] = value(n);
  }

private:
  // A thread's place in a tile, when neighbouring threads follow the side of 2^bits.
  struct Spot {
    uint32_t inner, outer, step;
    __device__ explicit Spot(int bits)
        : inner(threadIdx.x & ((1 << bits) - 1)), outer(threadIdx.x >> bits),
          step(WALK_THREADS >> bits) {}
  };

  static __device__ uint32_t first_item() {
    return blockIdx.x * (WALK_THREADS * Each) + threadIdx.x;
  }
};

// Where a piece of a walk starts in each operand.
struct Origin {
  int64_t offset[MAX_OPERANDS];
};

// Calls `launch(piece, origin)` for parts of the walk whose counts and offsets fit 32 bits: nearly
// always, once for all of it.
template <typename Launch>
cudaError_t in_pieces(const Walk &walk, Launch launch, Origin origin = {}) {
  constexpr int64_t MOST = (int64_t{1} << 31) - (1 << 16);
  // Only an expanded tensor is so long, and nothing could interrupt the work.
  if (walk.count > MOST * WALK_THREADS) return cudaErrorInvalidConfiguration;
  int64_t reach[MAX_RANK], total = 0;
  for (int d = 0; d < walk.rank; d++) {
    int64_t stride = 1;
    for (const auto &strides : walk.stride) stride = std::max(stride, std::abs(strides[d]));
    total += reach[d] = stride * (walk.size[d] - 1);
  }
  if (walk.count <= MOST && total <= MOST) return launch(walk, origin);

  auto d = std::max_element(reach, reach + walk.rank) - reach;
  Walk half = walk;
  auto launch_half = [&](int64_t size) {
    half.size[d] = size;
    half.count = walk.count / walk.size[d] * size;
    return in_pieces(half, launch, origin);
  };
  int64_t cut = walk.size[d] / 2;
  cudaError_t error = launch_half(cut);
  for (int i = 0; i < MAX_OPERANDS; i++) origin.offset[i] += cut * walk.stride[i][d];
  return error != cudaSuccess ? error : without_retry(launch_half(walk.size[d] - cut));
}
