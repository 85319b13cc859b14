// Many copies in one launch. Their table is a kernel parameter, so nothing has to be uploaded, and
// a CUDA graph keeps it.
#include <algorithm>

#include "kernels/batched_copy.h"
#include "kernels/common/element.cuh"
#include "kernels/common/launch.cuh"

namespace {

constexpr uint32_t THREADS = 256;
template <typename Word> constexpr uint32_t PER_THREAD = sizeof(Word) >= 8 ? 4 : 8;

// A piece measured in words, and where its share of the grid starts.
template <typename Word> struct Entry {
  Word *to;
  const Word *from;
  uint32_t first_block, words, columns; // the first in each round
  uint32_t to_row_stride, from_row_stride, from_column_stride;
};

template <typename Word, int Capacity> struct Table { Entry<Word> entries[Capacity]; };

template <typename Word, int Capacity>
__global__ void __launch_bounds__(THREADS)
    copy_pieces(const Table<Word, Capacity> table, int count) {
  int low = 0;
  for (int high = count; high - low > 1;) {
    int middle = (low + high) / 2;
    if (table.entries[middle].first_block <= blockIdx.x)
      low = middle;
    else
      high = middle;
  }
  const Entry<Word> piece = table.entries[low];
  constexpr uint32_t per_thread = PER_THREAD<Word>;
  uint32_t turn =
      (low + 1 < count ? table.entries[low + 1].first_block : gridDim.x) - piece.first_block;
  uint32_t block = blockIdx.y * turn + (blockIdx.x - piece.first_block);
  uint32_t first = block * (THREADS * per_thread) + threadIdx.x;

  // A thread's words are evenly spaced, so it steps from one to the next without dividing.
  uint32_t row[per_thread] = {first / piece.columns}, column[per_thread] = {first % piece.columns};
  uint32_t row_step = THREADS / piece.columns, column_step = THREADS % piece.columns;
#pragma unroll
  for (uint32_t nth = 1; nth < per_thread; nth++) {
    bool wraps = column[nth - 1] + column_step >= piece.columns;
    row[nth] = row[nth - 1] + row_step + wraps;
    column[nth] = column[nth - 1] + column_step - (wraps ? piece.columns : 0);
  }

  grid_dependency_wait();
  Word loaded[per_thread];
#pragma unroll
  for (uint32_t nth = 0; nth < per_thread; nth++)
    if (first + nth * THREADS < piece.words)
      loaded[nth] = piece.from[uint64_t{row[nth]} * piece.from_row_stride +
                               uint64_t{column[nth]} * piece.from_column_stride];
#pragma unroll
  for (uint32_t nth = 0; nth < per_thread; nth++)
    if (first + nth * THREADS < piece.words)
      piece.to[uint64_t{row[nth]} * piece.to_row_stride + column[nth]] = loaded[nth];
}

template <typename Word, int Capacity>
cudaError_t launch_table(const BatchedCopyPlan &plan, cudaStream_t stream) {
  Table<Word, Capacity> table = {};
  static_assert(sizeof table + sizeof plan.count <= 4096, "the limit before CUDA 12.1");
  int shift = __builtin_ctzll(sizeof(Word) / dtype_size(plan.dtype));
  auto blocks_of = [&](const Piece &piece) {
    return ceil_div(piece.rows * (piece.columns >> shift), int64_t{THREADS} * PER_THREAD<Word>);
  };
  // Pieces take turns, so that those which share cache lines write them at about the same time.
  constexpr int64_t BLOCKS_IN_A_TURN = 64, MOST_ROUNDS = 65535;
  int64_t total = 0;
  for (int i = 0; i < plan.count; i++) total += blocks_of(plan.pieces[i]);
  auto rounds = static_cast<uint32_t>(
      std::clamp<int64_t>(total / (BLOCKS_IN_A_TURN * plan.count), 1, MOST_ROUNDS));
  uint32_t blocks = 0;
  for (int i = 0; i < plan.count; i++) {
    const Piece &piece = plan.pieces[i];
    uint32_t columns = piece.columns >> shift;
    table.entries[i] = {static_cast<Word *>(piece.to),
                        static_cast<const Word *>(piece.from),
                        blocks,
                        piece.rows * columns,
                        columns,
                        piece.to_row_stride >> shift,
                        piece.from_row_stride >> shift,
                        piece.from_column_stride};
    blocks += ceil_div(blocks_of(piece), rounds);
  }
  return launch_dependent(copy_pieces<Word, Capacity>, {dim3(blocks, rounds), THREADS}, stream,
                          table, plan.count);
}

// A launch takes longer with 4 KiB of parameters.
template <typename Word>
cudaError_t launch_words(const BatchedCopyPlan &plan, cudaStream_t stream) {
  constexpr int few = 8;
  return plan.count <= few ? launch_table<Word, few>(plan, stream)
                           : launch_table<Word, MOST_PIECES>(plan, stream);
}

// The most bytes, up to 16, that every piece can move at a time.
size_t widest_word(const BatchedCopyPlan &plan) {
  size_t element_size = dtype_size(plan.dtype);
  uintptr_t bits = 16;
  for (int i = 0; i < plan.count; i++) {
    const Piece &piece = plan.pieces[i];
    if (piece.from_column_stride != 1) return element_size;
    bits |= reinterpret_cast<uintptr_t>(piece.to) | reinterpret_cast<uintptr_t>(piece.from) |
            (piece.columns | piece.to_row_stride | piece.from_row_stride) * element_size;
  }
  return bits & -bits;
}

} // namespace

cudaError_t launch_batched_copy(const BatchedCopyPlan *plan, cudaStream_t stream) {
  size_t word_size = widest_word(*plan);
  if (word_size == 16) return launch_words<uint4>(*plan, stream);
  return with_bits(word_size, [&](auto bits) {
    return launch_words<typename decltype(bits)::Type>(*plan, stream);
  });
}
