// Sorting long rows with CUB, which is slow to compile and so is used for one type alone: 32-bit
// keys, alone or with 32-bit positions. Its sort is stable, so a batch of rows is sorted by the
// keys' low words, then by their high words, and then by row.
#define NVTX_DISABLE
#include <cub/device/device_radix_sort.cuh>

#include "kernels/common/element.cuh"
#include "kernels/common/walk.cuh"
#include "kernels/index/launchers.h"

namespace {

using Words = cub::DoubleBuffer<uint32_t>;

constexpr int64_t BATCH_ELEMENTS = 1 << 25; // fills a GPU, and bounds the scratch
constexpr int EACH = 4;                     // elements a thread

enum Pass { LOW_WORD, HIGH_WORD, ROW };

// Positions count through the whole batch.
template <typename Bits>
__global__ void __launch_bounds__(WALK_THREADS)
    make_keys(const SortPlan batch, Pass pass, uint32_t *__restrict__ keys,
              uint32_t *__restrict__ positions) {
  const auto *__restrict__ source = static_cast<const Bits *>(batch.source);
#pragma unroll
  for (int nth = 0; nth < EACH; nth++) {
    int64_t at = walk_item(EACH, nth);
    if (at >= batch.rows * batch.length) return;
    if (pass == LOW_WORD) {
      uint64_t key = sort_key(&batch.format, source[at]);
      keys[at] = key;
      if (!batch.keys_only)
        positions[at] = at;
      else if (sizeof(Bits) > sizeof(uint32_t))
        positions[at] = key >> 32;
    } else if (pass == HIGH_WORD) {
      keys[at] = sort_key(&batch.format, source[positions[at]]) >> 32;
    } else {
      keys[at] = positions[at] / static_cast<uint32_t>(batch.length);
    }
  }
}

// Given whole keys, most elements need no fetching from all over the source.
template <typename Bits>
__global__ void __launch_bounds__(WALK_THREADS)
    emit(const SortPlan batch, const uint32_t *whole_keys, const uint32_t *positions) {
  int64_t out = walk_item();
  if (out >= batch.rows * batch.kept) return;
  int64_t row = static_cast<uint32_t>(out) / static_cast<uint32_t>(batch.kept),
          start = row * batch.length, place = batch.first + (out - row * batch.kept);
  if (batch.format.nan_wins) {
    Bits first = static_cast<const Bits *>(batch.source)[positions[start]];
    place = sorted_place(&batch.format, sort_key(&batch.format, first), place);
  }
  int64_t at = start + place, position = positions[at];
  batch.indices[out] = position - start + 1;
  if (!batch.values) return;
  uint64_t element;
  if (!whole_keys || !element_of_key(&batch.format, whole_keys[at], &element))
    element = static_cast<const Bits *>(batch.source)[position];
  static_cast<Bits *>(batch.values)[out] = element;
}

template <typename Bits>
__global__ void __launch_bounds__(WALK_THREADS)
    emit_keys(const SortPlan plan, const uint32_t *__restrict__ low_words,
              const uint32_t *__restrict__ high_words) {
#pragma unroll
  for (int nth = 0; nth < EACH; nth++) {
    int64_t at = walk_item(EACH, nth);
    if (at >= plan.length) return;
    uint64_t high = sizeof(Bits) > sizeof(uint32_t) ? high_words[at] : 0;
    uint64_t element; // which has the key, even if others do too
    element_of_key(&plan.format, high << 32 | low_words[at], &element);
    static_cast<Bits *>(plan.values)[at] = element;
  }
}

cudaError_t sort_words(void *workspace, size_t &bytes, Words &keys, Words &positions, int64_t count,
                       int bits, cudaStream_t stream) {
  cudaGetLastError(); // CUB would take an error that other code has left for its own
  return cub::DeviceRadixSort::SortPairs(workspace, bytes, keys, positions, count, 0, bits, stream);
}

cudaError_t sort_words(void *workspace, size_t &bytes, Words &keys, int64_t count, int bits,
                       cudaStream_t stream) {
  cudaGetLastError();
  return cub::DeviceRadixSort::SortKeys(workspace, bytes, keys, count, 0, bits, stream);
}

int64_t padded(int64_t words) { return ceil_div(words, 64) * 64; }

// The scratch holds four arrays of words, and then CUB's workspace.
struct Layout {
  int64_t rows, words;
  size_t workspace_bytes = 0;

  explicit Layout(const SortPlan &plan)
      : Layout(std::clamp<int64_t>(BATCH_ELEMENTS / plan.length, 1, plan.rows), plan.length,
               plan.keys_only) {}

  Layout(int64_t rows_, int64_t length, bool keys_only = false)
      : rows(rows_), words(padded(rows * length)) {
    Words none;
    size_t for_keys = 0;
    sort_words(nullptr, workspace_bytes, none, none, words, 32, nullptr);
    if (keys_only) sort_words(nullptr, for_keys, none, words, 32, nullptr);
    workspace_bytes = std::max(workspace_bytes, for_keys);
  }

  size_t bytes() const { return 4 * words * sizeof(uint32_t) + workspace_bytes; }
};

template <typename Bits>
cudaError_t sort_batch(const SortPlan &batch, Layout layout, uint32_t *scratch,
                       cudaStream_t stream) {
  int64_t count = batch.rows * batch.length, words = layout.words;
  Words keys(scratch, scratch + words), positions(scratch + 2 * words, scratch + 3 * words);
  const int bits[] = {std::min(batch.format.bits, 32), std::max(batch.format.bits - 32, 0),
                      batch.rows > 1 ? 64 - __builtin_clzll(batch.rows - 1) : 0};
  for (Pass pass : {LOW_WORD, HIGH_WORD, ROW}) {
    if (bits[pass] == 0) continue;
    cudaError_t error = launch(make_keys<Bits>, walk_grid(count, EACH), stream, batch, pass,
                               keys.Current(), positions.Current());
    if (!error)
      error = sort_words(scratch + 4 * words, layout.workspace_bytes, keys, positions, count,
                         bits[pass], stream);
    if (error) return error;
  }
  return launch(emit<Bits>, walk_grid(batch.rows * batch.kept), stream, batch,
                bits[HIGH_WORD] || bits[ROW] ? nullptr : keys.Current(), positions.Current());
}

// For one whole row. The halves of 64-bit keys take turns at carrying each other along.
template <typename Bits>
cudaError_t sort_keys(const SortPlan &plan, Layout layout, uint32_t *scratch, cudaStream_t stream) {
  int64_t count = plan.length, words = layout.words;
  Words low(scratch, scratch + words), high(scratch + 2 * words, scratch + 3 * words);
  auto sort = [&](auto &...arrays) {
    return sort_words(scratch + 4 * words, layout.workspace_bytes, arrays..., count,
                      std::min(plan.format.bits, 32), stream);
  };
  Grid grid = walk_grid(count, EACH);
  cudaError_t error =
      launch(make_keys<Bits>, grid, stream, plan, LOW_WORD, low.Current(), high.Current());
  bool is_wide = sizeof(Bits) > sizeof(uint32_t);
  if (!error) error = is_wide ? sort(low, high) : sort(low);
  if (!error && is_wide) error = sort(high, low);
  return error ? error : launch(emit_keys<Bits>, grid, stream, plan, low.Current(), high.Current());
}

} // namespace

size_t radix_scratch_bytes(const SortPlan *plan) { return Layout(*plan).bytes(); }

size_t pairs_scratch_bytes(int64_t count) { return Layout(1, count).bytes(); }

WordPairs pairs_in(void *scratch, int64_t count) {
  auto *first = static_cast<uint32_t *>(scratch);
  return {first, first + 2 * padded(count)};
}

cudaError_t sort_pairs(void *scratch, int64_t count, int bits, WordPairs *sorted,
                       cudaStream_t stream) {
  Layout layout(1, count);
  const WordPairs given = pairs_in(scratch, count);
  Words keys(given.keys, given.keys + layout.words),
      values(given.values, given.values + layout.words);
  cudaError_t error = sort_words(given.keys + 4 * layout.words, layout.workspace_bytes, keys,
                                 values, count, bits, stream);
  *sorted = {keys.Current(), values.Current()};
  return error;
}

cudaError_t launch_radix_sort(const SortPlan *plan, void *scratch, cudaStream_t stream) {
  return with_bits(plan->element_size, [&](auto tag) {
    using Bits = typename decltype(tag)::Type;
    Layout layout(*plan);
    if (plan->keys_only)
      return sort_keys<Bits>(*plan, layout, static_cast<uint32_t *>(scratch), stream);
    cudaError_t error = cudaSuccess;
    for (int64_t row = 0; row < plan->rows && !error; row += layout.rows) {
      SortPlan batch = *plan;
      batch.rows = std::min(layout.rows, plan->rows - row);
      batch.source = static_cast<const Bits *>(plan->source) + row * plan->length;
      if (plan->values) batch.values = static_cast<Bits *>(plan->values) + row * plan->kept;
      batch.indices += row * plan->kept;
      error = sort_batch<Bits>(batch, layout, static_cast<uint32_t *>(scratch), stream);
    }
    return error;
  });
}
