// Elementwise kernels in three layouts. Each operation has its own kernel for rows whose results
// move 16 bytes at a time. Operations share the kernels for transposed inputs, and for any other
// strides.
#pragma once

#include "kernels/common/fault.cuh"
#include "kernels/common/strided.cuh"
#include "kernels/map/formula.cuh"
#include "kernels/map/transposed.cuh"

// For a constant exponent that none of POWER's short cuts can fit: trying them takes half as long
// again.
constexpr MapOp MAP_uncommon_power = MAP_OP_COUNT;
DEFINE_FORMULA(uncommon_power, "TN", MAP_FLOATS, UNCOMMON_POWER(a, b), 0)

// The quickest formula that gives the plan's bits.
inline MapOp quickest_op(const MapPlan &plan) {
  double exponent = plan.constant[1].real;
  if (plan.op != MAP_pow || plan.walk.data[2] || !dtype_is_float(plan.dtype)) return plan.op;
  if (exponent == -1) return MAP_cinv;
  // As the kernel has it, the exponent may have been rounded to a common one.
  if (plan.dtype != DTYPE_FLOAT64) exponent = static_cast<float>(exponent);
  bool is_common = exponent == -1 || exponent == 3 || fabs(exponent) == 2 || fabs(exponent) == 0.5;
  return is_common ? MAP_pow : MAP_uncommon_power;
}

#define EACH_FORMULA(X) MAP_OPS(X) X(uncommon_power, , , , )

template <MapOp Op, typename T>
constexpr bool is_defined = Formula<Op>::domain != (is_integer<T> ? MAP_FLOATS : MAP_INTEGERS);

template <MapOp Op, typename T>
using ResultOf = std::conditional_t<Formula<Op>::domain == MAP_COMPARISON, uint8_t, T>;

template <typename T> struct MapOperands {
  void *result;
  const void *input[MAP_INPUTS]; // NULL for a constant
  Compute<T> constant[MAP_INPUTS], scale;
  Fault *fault;
  bool is_bytes[MAP_INPUTS];

  MapOperands(const MapPlan &plan, Fault *fault_, const Origin &origin = {})
      : result(static_cast<char *>(plan.walk.data[0]) +
               origin.offset[0] * dtype_size(plan.result_dtype)),
        scale(scalar_as<Compute<T>>(plan.scale)), fault(fault_) {
    for (int i = 0; i < MAP_INPUTS; i++) {
      input[i] = static_cast<const char *>(plan.walk.data[i + 1]) +
                 origin.offset[i + 1] * dtype_size(map_input_dtype(&plan, i));
      constant[i] = scalar_as<Compute<T>>(plan.constant[i]);
      is_bytes[i] = plan.is_bytes[i];
    }
  }
};

// How an input's elements for one pack of the result are read.
struct PackedReading {
  enum Way : int { WHOLE, REPEATED, GATHERED } way;
  int step, jump; // to the next element; and further, to the next row's first
};

// A walk of one or two dimensions, in packs. A pack may run on into the next row.
struct PackedRows {
  int64_t count;  // of elements
  Divisor length; // used only with several rows
  int64_t row_stride[MAX_OPERANDS];
  PackedReading reading[MAP_INPUTS];
  bool several_rows;
};

template <typename T> constexpr int LANES = 16 / sizeof(T);

// One input's part in a pack.
template <typename T, int Lanes> struct PackedInput {
  Loaded<T, Lanes> loaded = {};
  Loaded<T, 1> repeated = {};
  const bool exists, repeats;

  // `count` lanes exist, and `in_row` lanes before the row ends.
  __device__ PackedInput(const void *input, PackedReading reading, int64_t offset, int count,
                         int in_row)
      : exists(input), repeats(reading.way == PackedReading::REPEATED) {
    if (!exists) return;
    const T *start = static_cast<const T *>(input) + offset;
    if (repeats) {
      repeated = load<1>(start);
    } else if (reading.way == PackedReading::WHOLE && count == Lanes) {
      loaded = load<Lanes>(start);
    } else {
      Pack<Unsigned<sizeof(T)>, Lanes> gathered = {};
#pragma unroll
      for (int lane = 0; lane < Lanes; lane++)
        if (lane < count)
          gathered.lane[lane] =
              load_word(start + (lane * reading.step + (lane < in_row ? 0 : reading.jump)));
      memcpy(static_cast<void *>(&loaded), &gathered, sizeof loaded);
    }
  }

  template <typename V> __device__ V at(int lane, V constant) const {
    return !repeats ? static_cast<V>(loaded[lane])
           : exists ? static_cast<V>(repeated[0])
                    : constant;
  }
};

// A mask is of bytes here.
template <MapOp Op, typename T>
__global__ void __launch_bounds__(WALK_THREADS)
    map_packs(MapOperands<T> operands, PackedRows rows) {
  using V = Compute<T>;
  using Result = ResultOf<Op, T>;
  constexpr int lanes = LANES<T>;
  int64_t column = walk_item() * lanes, row_start[MAX_OPERANDS] = {};
  int count = lanes, in_row = lanes;
  if (blockIdx.x == gridDim.x - 1)
    count = static_cast<int>(min(rows.count - column, int64_t{lanes}));
  if (rows.several_rows) {
    int64_t row = rows.length.divide(column);
    column -= row * rows.length.value;
    in_row = static_cast<int>(min(rows.length.value - column, uint64_t{lanes}));
    for (int i = 0; i < MAX_OPERANDS; i++) row_start[i] = row * rows.row_stride[i];
  }
  grid_dependency_wait();
  if (count <= 0) return;

  // All loads are issued before the first is needed.
  auto fetch = [&](auto input) {
    constexpr int i = decltype(input)::value;
    return PackedInput<std::conditional_t<i == Formula<Op>::mask, uint8_t, T>, lanes>(
        i < Formula<Op>::inputs ? operands.input[i] : nullptr, rows.reading[i],
        row_start[i + 1] + column * rows.reading[i].step, count, in_row);
  };
  auto first = fetch(std::integral_constant<int, 0>{});
  auto second = fetch(std::integral_constant<int, 1>{});
  auto third = fetch(std::integral_constant<int, 2>{});

  if (Op == MAP_clamp && operands.fault &&
      second.at(0, operands.constant[1]) > third.at(0, operands.constant[2]))
    return raise_fault(operands.fault, FAULT_BOUNDS);
  bool faults = false;
  store<lanes>(static_cast<Result *>(operands.result) + row_start[0] + column, count,
               [&](int lane) {
                 V a = first.at(lane, operands.constant[0]),
                   b = Op == MAP_uncommon_power ? operands.constant[1]
                                                : second.at(lane, operands.constant[1]),
                   c = third.at(lane, operands.constant[2]);
                 if constexpr (is_integer<T>)
                   faults |= lane < count && divides_by_zero(Op, a, b, c);
                 return Formula<Op>::apply(a, b, c, operands.scale);
               });
  if (faults) raise_fault(operands.fault, FAULT_DIVISION);
}

// The elements that share one jump to their operation's code.
template <typename V> constexpr int BATCH = 16 / sizeof(V);
template <typename V, int Rows> struct Batch { V value[Rows][BATCH<V>]; };

// Applies the operation, which `Chosen` admits, to `input(i, lane)`. Only `count` lanes exist.
template <typename Chosen, typename V, int Lanes, typename Input>
__device__ __forceinline__ void apply_lanes(MapOp op, V (&results)[Lanes], Input input, V scale,
                                            int count, Fault *fault) {
  auto apply = [&](auto constant) {
    constexpr MapOp Op = decltype(constant)::value;
    if constexpr (Chosen::admits(Formula<Op>::signature) && is_defined<Op, V>) {
      bool faults = false;
#pragma unroll
      for (int lane = 0; lane < Lanes; lane++) {
        V a = input(0, lane), b = input(1, lane), c = input(2, lane);
        if constexpr (is_integer<V>) faults |= lane < count && divides_by_zero(Op, a, b, c);
        results[lane] = Formula<Op>::apply(a, b, c, scale);
      }
      if (faults) raise_fault(fault, FAULT_DIVISION);
    } else {
      __builtin_unreachable();
    }
  };
#define APPLY_CASE(name, signature, domain, real, integer) \
  case MAP_##name: return apply(std::integral_constant<MapOp, MAP_##name>{});
  switch (op) { EACH_FORMULA(APPLY_CASE) }
}

template <int Inputs> struct WithInputs {
  static constexpr __host__ __device__ bool admits(const char *signature) {
    return count_inputs(signature) == Inputs;
  }
};

template <typename V, int Inputs>
__device__ __noinline__ Batch<V, 1> apply_any(MapOp op, Batch<V, Inputs> x, V scale, int count,
                                              Fault *fault) {
  Batch<V, 1> out = {};
  apply_lanes<WithInputs<Inputs>>(
      op, out.value[0], [&](int i, int lane) { return x.value[i % Inputs][lane]; }, scale, count,
      fault);
  return out;
}

// As many loads in flight as the registers allow.
template <typename T, int Inputs>
constexpr int STRIDED_EACH = (sizeof(T) == 8 ? 4 : 8) *
                             (Inputs == 1 || (Inputs == 2 && sizeof(T) < 4) ? 2 : 1);

template <typename T, int Inputs>
__global__ void __launch_bounds__(WALK_THREADS, 4)
    map_strided(MapOp op, bool compares, MapOperands<T> operands,
                const __grid_constant__ Strided<1 + Inputs> walk) {
  using V = Compute<T>;
  constexpr int each = STRIDED_EACH<T, Inputs>;
  Share<each, 1 + Inputs> share(walk);
  auto is_bytes = [&](int i) { return Inputs > 1 && i < 2 && operands.is_bytes[i]; };
  grid_dependency_wait();
  Word<T> words[Inputs][each];
#pragma unroll
  for (int i = 0; i < Inputs; i++) {
    if (!operands.input[i]) continue;
    uint32_t offsets[each];
    share.locate(1 + i, offsets);
    if (is_bytes(i))
      share.load(static_cast<const uint8_t *>(operands.input[i]), offsets, words[i]);
    else
      share.load(static_cast<const T *>(operands.input[i]), offsets, words[i]);
  }
#pragma unroll
  for (int i = 0; i < Inputs; i++) share.turn(1 + i, words[i]);

  Batch<V, 1> results[each / BATCH<V>];
#pragma unroll
  for (int first = 0; first < each; first += BATCH<V>) {
    if (first >= share.count) break;
    Batch<V, Inputs> x;
#pragma unroll
    for (int i = 0; i < Inputs; i++) {
#pragma unroll
      for (int lane = 0; lane < BATCH<V>; lane++) {
        Word<T> word = words[i][first + lane];
        x.value[i][lane] = !operands.input[i] ? operands.constant[i]
                           : is_bytes(i)      ? static_cast<V>(static_cast<uint8_t>(word))
                                              : value_of<T>(word);
      }
    }
    if constexpr (Inputs == 3)
      if (first == 0 && op == MAP_clamp && operands.fault && x.value[1][0] > x.value[2][0])
        return raise_fault(operands.fault, FAULT_BOUNDS);
    results[first / BATCH<V>] =
        apply_any(op, x, operands.scale, share.count - first, operands.fault);
  }
  auto result = [&](int n) { return results[n / BATCH<V>].value[0][n % BATCH<V>]; };
  if (Inputs < 3 && compares)
    share.store(static_cast<uint8_t *>(operands.result), [&](int n) { return result(n) != 0; });
  else
    share.store(static_cast<T *>(operands.result), [&](int n) { return convert<T>(result(n)); });
}

// The operations whose first so many inputs can be tensors, while the others are numbers.
template <int Tensors> struct WithTensors {
  static constexpr __host__ __device__ bool admits(const char *signature) {
    int input = 0;
    for (; *signature; signature++)
      if (*signature != 's' && *signature != 'V' && *signature != (input < Tensors ? 'T' : 'N'))
        return false;
      else
        input += *signature != 's';
    return input >= Tensors;
  }
};

template <typename T, int Tensors>
__global__ void __launch_bounds__(WALK_THREADS, sizeof(T) < 8 && Tensors == 1 ? 5 : 4)
    map_transposed(MapOp op, bool compares, const __grid_constant__ MapOperands<T> operands,
                   const __grid_constant__ TransposedTiles<T, Tensors> tiles) {
  constexpr int lanes = TransposedTiles<T, Tensors>::LANES;
  tiles.each_pack(operands.input, [&](const auto &elements, int64_t at, int count) {
    Compute<T> results[lanes];
    apply_lanes<WithTensors<Tensors>>(
        op, results,
        [&](int i, int lane) {
          return i < Tensors ? elements[i % Tensors][lane] : operands.constant[i];
        },
        operands.scale, count, operands.fault);
    if (compares)
      store<lanes>(static_cast<uint8_t *>(operands.result) + at, count,
                   [&](int lane) { return uint8_t{results[lane] != 0}; });
    else
      store<lanes>(static_cast<T *>(operands.result) + at, count,
                   [&](int lane) { return results[lane]; });
  });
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
    rows.reading[i] = {step == 0 && jump == 0  ? PackedReading::REPEATED
                       : is_whole(i + 1, size) ? PackedReading::WHOLE
                                               : PackedReading::GATHERED,
                       static_cast<int>(step), static_cast<int>(jump)};
  }
  return true;
}

template <typename T, int Inputs>
cudaError_t launch_strided(const MapPlan &plan, bool compares, Fault *fault, cudaStream_t stream) {
  constexpr int each = STRIDED_EACH<T, Inputs>;
  return in_pieces(plan.walk, [&](const Walk &piece, const Origin &origin) {
    Strided<1 + Inputs> strided(piece, each);
    return launch_dependent(map_strided<T, Inputs>, strided.grid(each, sizeof(Word<T>)), stream,
                            plan.op, compares, {plan, fault, origin}, strided);
  });
}

template <typename T, int Tensors> bool is_transposed(const MapPlan &plan, const char *signature) {
  for (int i = 0; i < MAP_INPUTS; i++)
    if ((plan.walk.data[i + 1] != nullptr) != (i < Tensors) || plan.is_bytes[i]) return false;
  return WithTensors<Tensors>::admits(signature) &&
         TransposedTiles<T, Tensors>::suit(plan.walk, dtype_size(plan.result_dtype));
}

template <typename T, int Tensors>
cudaError_t launch_transposed(const MapPlan &plan, bool compares, Fault *fault,
                              cudaStream_t stream) {
  TransposedTiles<T, Tensors> tiles(plan.walk);
  return launch_dependent(map_transposed<T, Tensors>, tiles.grid(), stream, plan.op, compares,
                          {plan, fault}, tiles);
}

template <typename T> struct MapKernels {
  void (*packs)(MapOperands<T>, PackedRows);
  decltype(&launch_strided<T, 1>) strided;
  const char *signature;
  int mask;
  bool compares;
};

template <MapOp Op, typename T> MapKernels<T> kernels_for() {
  using F = Formula<Op>;
  if constexpr (is_defined<Op, T>)
    return {map_packs<Op, T>, launch_strided<T, F::inputs>, F::signature, F::mask,
            F::domain == MAP_COMPARISON};
  else
    return {};
}

template <typename T>
cudaError_t launch_map_of(const MapPlan &given, Fault *fault, cudaStream_t stream) {
#define KERNELS_FOR(name, signature, domain, real, integer) kernels_for<MAP_##name, T>(),
  static const MapKernels<T> all[] = {EACH_FORMULA(KERNELS_FOR)};
  MapPlan plan = given;
  plan.op = quickest_op(given);
  const MapKernels<T> &kernels = all[plan.op];
  if (!kernels.packs) return cudaErrorInvalidValue;
  if (PackedRows rows; describe_packs<T>(plan, kernels.mask, rows))
    return launch_dependent(kernels.packs, walk_grid(rows.count, LANES<T>), stream, {plan, fault},
                            rows);
  auto launch = is_transposed<T, 1>(plan, kernels.signature)   ? launch_transposed<T, 1>
                : is_transposed<T, 2>(plan, kernels.signature) ? launch_transposed<T, 2>
                                                               : kernels.strided;
  return launch(plan, kernels.compares, fault, stream);
}
