// Copies within a GPU: packed, transposed through shared memory, or with any strides.
#include "kernels/common/element.cuh"
#include "kernels/common/walk.cuh"
#include "kernels/elementwise.h"

namespace {

// One item is a pack of `Lanes` elements; with one lane, any strides will do.
template <typename To, typename From, int Lanes, int PerThread>
__global__ void __launch_bounds__(WALK_THREADS)
    copy_items(To *to, const From *from, Indexer<2> indexer, int64_t items) {
  grid_dependency_wait();
  Pack<From, Lanes> loaded[PerThread];
  int64_t offset[PerThread][2];
#pragma unroll
  for (int nth = 0; nth < PerThread; nth++) {
    if (walk_item(PerThread, nth) >= items) break;
    indexer.locate(walk_item(PerThread, nth) * Lanes, offset[nth]);
    loaded[nth] = *reinterpret_cast<const Pack<From, Lanes> *>(from + offset[nth][1]);
  }
#pragma unroll
  for (int nth = 0; nth < PerThread; nth++) {
    if (walk_item(PerThread, nth) >= items) break;
    Pack<To, Lanes> converted;
#pragma unroll
    for (int lane = 0; lane < Lanes; lane++)
      converted.lane[lane] = convert<To>(loaded[nth].lane[lane]);
    *reinterpret_cast<Pack<To, Lanes> *>(to + offset[nth][0]) = converted;
  }
}

template <typename To, typename From, int Lanes>
cudaError_t launch_items(const Walk &walk, cudaStream_t stream) {
  constexpr int per_thread = Lanes == 1 ? 4 : 2;
  int64_t items = walk.count / Lanes;
  return launch_dependent(copy_items<To, From, Lanes, per_thread>, walk_grid(items, per_thread),
                          stream, static_cast<To *>(walk.data[0]),
                          static_cast<const From *>(walk.data[1]), Indexer<2>(walk), items);
}

template <typename To, typename From>
cudaError_t launch_conversion(const Walk &walk, cudaStream_t stream) {
  constexpr int lanes = 16 / std::max(sizeof(To), sizeof(From));
  constexpr int64_t worth_two_launches = 1 << 17;
  int64_t tail = walk.count % lanes;
  if (!moves_in_packs(walk, 0, sizeof(To), lanes) ||
      !moves_in_packs(walk, 1, sizeof(From), lanes) ||
      (tail > 0 && walk.count < worth_two_launches))
    return launch_items<To, From, 1>(walk, stream);

  cudaError_t error = launch_items<To, From, lanes>(walk, stream);
  if (error != cudaSuccess || tail == 0) return error;
  Walk rest = walk; // only a walk of one dimension has a tail
  rest.data[0] = static_cast<To *>(walk.data[0]) + (walk.count - tail);
  rest.data[1] = static_cast<From *>(walk.data[1]) + (walk.count - tail);
  rest.count = rest.size[0] = tail;
  return launch_items<To, From, 1>(rest, stream);
}

constexpr int TILE = 64, TILE_ROWS_AT_ONCE = WALK_THREADS / TILE;

// The result is contiguous along `columns`, and the source along `rows`.
struct Transposition {
  int64_t rows, columns, to_row_stride, from_column_stride;
  Divisor row_tiles, column_tiles;
};

template <typename T>
__global__ void __launch_bounds__(WALK_THREADS)
    copy_transposed(T *to, const T *from, Transposition t, Indexer<2> batches) {
  grid_dependency_wait();
  __shared__ T tile[TILE][TILE + (sizeof(T) < 4 ? 4 / sizeof(T) : 1)];
  uint64_t strip = t.column_tiles.divide(blockIdx.x), batch = t.row_tiles.divide(strip);
  int64_t column = (blockIdx.x - strip * t.column_tiles.value) * TILE,
          row = (strip - batch * t.row_tiles.value) * TILE;
  int64_t offset[2];
  batches.locate(batch, offset);
  to += offset[0] + row * t.to_row_stride + column;
  from += offset[1] + column * t.from_column_stride + row;

  int along = threadIdx.x % TILE, first = threadIdx.x / TILE;
  int rows = min(t.rows - row, int64_t{TILE}), columns = min(t.columns - column, int64_t{TILE});
  T held[TILE / TILE_ROWS_AT_ONCE];
#pragma unroll
  for (int i = 0, across = first; i < TILE / TILE_ROWS_AT_ONCE; i++, across += TILE_ROWS_AT_ONCE)
    held[i] = along < rows && across < columns ? from[across * t.from_column_stride + along] : 0;
#pragma unroll
  for (int i = 0; i < TILE / TILE_ROWS_AT_ONCE; i++)
    tile[first + i * TILE_ROWS_AT_ONCE][along] = held[i];
  __syncthreads();
#pragma unroll
  for (int i = 0, across = first; i < TILE / TILE_ROWS_AT_ONCE; i++, across += TILE_ROWS_AT_ONCE)
    if (along < columns && across < rows)
      to[across * t.to_row_stride + along] = tile[along][across];
}

// The dimension along which only the source is contiguous, if tiles would pay; otherwise -1.
int transposed_dimension(const Walk &walk) {
  constexpr int shortest_side = TILE / 4;
  int last = walk.rank - 1;
  if (walk.stride[0][last] != 1 || walk.stride[1][last] <= 1 || walk.size[last] < shortest_side)
    return -1;
  for (int d = 0; d < last; d++)
    if (walk.stride[1][d] == 1 && walk.size[d] >= shortest_side) return d;
  return -1;
}

// T only has the size of the dtype, so that bits move unchanged.
template <typename T> cudaError_t launch_move(const Walk &walk, cudaStream_t stream) {
  int d = transposed_dimension(walk), last = walk.rank - 1;
  if (d < 0) return launch_conversion<T, T>(walk, stream);

  Transposition t = {walk.size[d],
                     walk.size[last],
                     walk.stride[0][d],
                     walk.stride[1][last],
                     Divisor(ceil_div(walk.size[d], TILE)),
                     Divisor(ceil_div(walk.size[last], TILE))};
  Walk batches = walk;
  batches.size[d] = 1;
  batches.rank--;
  uint64_t tiles = walk.count / (t.rows * t.columns) * t.row_tiles.value * t.column_tiles.value;
  return launch_dependent(copy_transposed<T>, {static_cast<unsigned>(tiles), WALK_THREADS}, stream,
                          static_cast<T *>(walk.data[0]), static_cast<const T *>(walk.data[1]), t,
                          Indexer<2>(batches));
}

} // namespace

cudaError_t launch_copy(const CopyPlan *plan, cudaStream_t stream) {
  return with_dtype(plan->to, [&](auto to) {
    return with_dtype(plan->from, [&](auto from) {
      using To = typename decltype(to)::Type;
      using From = typename decltype(from)::Type;
      if constexpr (std::is_same_v<To, From>)
        return with_bits(sizeof(To), [&](auto bits) {
          return launch_move<typename decltype(bits)::Type>(plan->walk, stream);
        });
      else
        return launch_conversion<To, From>(plan->walk, stream);
    });
  });
}
