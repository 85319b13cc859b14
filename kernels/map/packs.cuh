// Each operation's own kernel, for rows whose results move 16 bytes at a time.
#pragma once

#include "kernels/map/lanes.cuh"

// How an input's elements for one pack of the result are read.
struct PackedReading {
  bool is_whole;  // in one access
  int step, jump; // to the next element; and further, to the next row's first
};

// A walk of one or two dimensions, in packs. A pack may run on into the next row.
struct PackedRows {
  int64_t count;  // of elements
  Divisor length; // used only with several rows
  int64_t row_stride[MAX_OPERANDS];
  PackedReading reading[MAP_INPUTS];
  bool several_rows;
  uint32_t plain_blocks; // the first so many have only whole packs of contiguous inputs, or numbers
};

template <typename T> constexpr int LANES = 16 / sizeof(T);

// By whole words, of which the first and the last may have other bytes too.
template <int Count, typename T> __device__ Loaded<T, Count> load_unaligned(const T *elements) {
  constexpr int WORDS = sizeof(T) * Count / sizeof(Word<T>);
  const uint32_t lead =
      sizeof(T) < sizeof(uint32_t) ? reinterpret_cast<uintptr_t>(elements) % 4 : 0;
  auto *first = reinterpret_cast<const Word<T> *>(reinterpret_cast<const char *>(elements) - lead);
  Word<T> words[WORDS + 1];
#pragma unroll
  for (int n = 0; n <= WORDS; n++) words[n] = n < WORDS || lead ? first[n] : 0;
#pragma unroll
  for (int n = 0; n < WORDS && sizeof(T) < sizeof(uint32_t); n++)
    words[n] = __funnelshift_r(words[n], words[n + 1], 8 * lead);
  Loaded<T, Count> loaded;
  memcpy(static_cast<void *>(&loaded), words, sizeof loaded);
  return loaded;
}

// One input's part in a pack.
template <typename T, int Lanes> struct PackedInput {
  Loaded<T, Lanes> loaded = {};
  bool repeats = false; // its first lane, which is all that has been read

  // `count` lanes exist, and `in_row` lanes before the row ends.
  __device__ void read(const T *start, PackedReading reading, int count, int in_row) {
    const bool runs_straight = (count == Lanes) & ((in_row == Lanes) | !reading.jump);
    if (reading.is_whole && count == Lanes) {
      loaded = load<Lanes>(start);
      return;
    }
    if constexpr (sizeof loaded >= sizeof(uint32_t)) {
      if (runs_straight && reading.step == 1) {
        loaded = load_unaligned<Lanes>(start);
        return;
      }
    }
    repeats = runs_straight && reading.step == 0;
    if (repeats)
      set([&](int lane) { return lane == 0 ? load_word(start) : 0; });
    else
      set([&](int lane) {
        int offset = lane * reading.step + (lane < in_row ? 0 : reading.jump);
        return lane < count ? load_word(start + offset) : 0;
      });
  }

  // This waits for the load, so it comes after all have been issued.
  __device__ void spread() {
    Unsigned<sizeof(T)> first;
    memcpy(&first, &loaded, sizeof first);
    if (repeats) set([=](int) { return first; });
  }

private:
  template <typename Value> __device__ void set(Value value) {
    Pack<Unsigned<sizeof(T)>, Lanes> pack;
#pragma unroll
    for (int lane = 0; lane < Lanes; lane++) pack.lane[lane] = value(lane);
    memcpy(static_cast<void *>(&loaded), &pack, sizeof loaded);
  }
};

// A mask is of bytes here.
template <MapOp Op, typename T>
__global__ void __launch_bounds__(2 * WALK_THREADS)
    map_packs(MapOperands<T> operands, PackedRows rows) {
  using F = Formula<Op>;
  constexpr int lanes = LANES<T>;
  PackedInput<std::conditional_t<F::mask == 0, uint8_t, T>, lanes> first;
  PackedInput<std::conditional_t<F::mask == 1, uint8_t, T>, lanes> second;
  PackedInput<T, lanes> third;
  constexpr bool is_unary = Op == MAP_uncommon_power || (F::inputs == 1 && Op != MAP_fill);
  auto is_tensor = [&](int i) { return is_unary ? i == 0 : i < F::inputs && operands.input[i]; };
  auto each_tensor = [&](auto visit) {
    if (is_tensor(0)) visit(first, 0);
    if (is_tensor(1)) visit(second, 1);
    if (is_tensor(2)) visit(third, 2);
  };
  auto elements = [&](const auto &input, int i) {
    return static_cast<const decltype(input.loaded.element(0)) *>(operands.input[i]);
  };

  int64_t at = (int64_t{blockIdx.x} * blockDim.x + threadIdx.x) * lanes;
  int count = lanes;
  if (blockIdx.x < rows.plain_blocks) {
    grid_dependency_wait();
    each_tensor([&](auto &input, int i) { input.loaded = load<lanes>(elements(input, i) + at); });
  } else {
    if (blockIdx.x == gridDim.x - 1) count = static_cast<int>(min(rows.count - at, int64_t{lanes}));
    int64_t row = 0, column = at;
    int in_row = lanes;
    if (rows.several_rows) {
      row = rows.length.divide(at);
      column -= row * rows.length.value;
      in_row = static_cast<int>(min(rows.length.value - column, uint64_t{lanes}));
      at = row * rows.row_stride[0] + column;
    }
    grid_dependency_wait();
    if (count <= 0) return;
    each_tensor([&](auto &input, int i) {
      const int64_t offset = row * rows.row_stride[i + 1] + column * rows.reading[i].step;
      input.read(elements(input, i) + offset, rows.reading[i], count, in_row);
    });
    each_tensor([](auto &input, int) { input.spread(); });
  }

  auto input = [&](int i, int lane) -> Compute<T> {
    return !is_tensor(i) ? operands.constant[i]
           : i == 0      ? first.loaded[lane]
           : i == 1      ? second.loaded[lane]
                         : third.loaded[lane];
  };
  if (Op == MAP_clamp && operands.fault && input(1, 0) > input(2, 0))
    return raise_fault(operands.fault, FAULT_BOUNDS);
  ResultOf<Op, T> results[lanes];
  apply_lanes<Op>(results, input, operands.scale, 0, count, operands.fault);
  store<lanes>(static_cast<ResultOf<Op, T> *>(operands.result) + at, count,
               [&](int lane) { return results[lane]; });
}

template <typename T> bool describe_packs(const MapPlan &plan, int mask, PackedRows &rows) {
  // A longer step may be that of a transposed input.
  constexpr int64_t LONGEST_STEP = 4, LONGEST_JUMP = 1 << 30;
  const Walk &walk = plan.walk;
  const int last = walk.rank - 1;
  const int64_t length = walk.size[last];
  auto is_whole = [&](int operand, size_t size) {
    bool is_contiguous = walk.stride[operand][last] == 1 && walk.stride[operand][0] == length;
    return is_contiguous ? reinterpret_cast<uintptr_t>(walk.data[operand]) % (size * LANES<T>) == 0
                         : moves_in_packs(walk, operand, size, LANES<T>);
  };
  if (last > 1 || (last > 0 && length < LANES<T>) || !is_whole(0, dtype_size(plan.result_dtype)))
    return false;
  rows = {walk.count, last ? Divisor(length) : Divisor(), {}, {}, last > 0};
  for (int i = 0; i < MAX_OPERANDS; i++) rows.row_stride[i] = walk.stride[i][0];
  for (int i = 0; i < MAP_INPUTS; i++) {
    size_t size = dtype_size(map_input_dtype(&plan, i));
    int64_t step = walk.stride[i + 1][last],
            jump = last ? rows.row_stride[i + 1] - length * step : 0;
    if (size != (i == mask ? 1 : sizeof(T))) return false;
    if (length % LANES<T> == 0) jump = 0; // no pack runs on
    if (step > LONGEST_STEP || std::abs(jump) > LONGEST_JUMP) return false;
    rows.reading[i] = {step != 0 && is_whole(i + 1, size), static_cast<int>(step),
                       static_cast<int>(jump)};
  }
  return true;
}

template <typename T>
cudaError_t launch_packs(void (*kernel)(MapOperands<T>, PackedRows), const MapPlan &plan,
                         PackedRows rows, Fault *fault, cudaStream_t stream) {
  constexpr int64_t MANY = 1 << 20;
  size_t bytes = dtype_size(plan.result_dtype); // that an element moves to and from memory
  bool is_plain = !rows.several_rows;
  for (int i = 0; i < MAP_INPUTS; i++) {
    if (rows.reading[i].step && rows.row_stride[i + 1]) bytes += sizeof(T);
    is_plain &= rows.reading[i].is_whole || !plan.walk.data[i + 1];
  }
  // A GPU starts under one block a nanosecond, so those that move little need more threads.
  const int doubled = rows.count >= MANY && 8 * bytes <= 9 * sizeof(T) ? 2 : 1;
  Grid grid = {walk_grid(rows.count, doubled * LANES<T>).blocks, dim3(doubled * WALK_THREADS)};
  rows.plain_blocks = is_plain ? rows.count / LANES<T> / grid.threads.x : 0;
  return launch_dependent(kernel, grid, stream, {plan, fault}, rows);
}
