// Elementwise kernels in two layouts. Each operation has its own kernel for rows that move 16
// bytes at a time; those with as many inputs share one kernel for any other strides.
#pragma once

#include "kernels/common/fault.cuh"
#include "kernels/common/strided.cuh"
#include "kernels/map/formula.cuh"

// For a constant exponent that none of POWER's short cuts can fit: trying them takes half as long
// again.
constexpr MapOp MAP_uncommon_power = MAP_OP_COUNT;
DEFINE_FORMULA(uncommon_power, "TN", MAP_FLOATS, UNCOMMON_POWER(a, b), 0)

inline bool is_uncommon_power(const MapPlan &plan) {
  double exponent = plan.constant[1].real;
  return plan.op == MAP_pow && !plan.walk.data[2] &&
         (fabs(exponent) > 3 || fmod(exponent, 0.5) != 0);
}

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

// A walk of one or two dimensions, in packs. Only with one row may the last pack be short.
struct PackedRows {
  int64_t count;     // of elements
  Divisor row_packs; // used only with several rows
  int64_t row_stride[MAX_OPERANDS];
  bool several_rows, repeats[MAP_INPUTS]; // an input that repeats has one element for each row
};

template <typename T> constexpr int LANES = 16 / sizeof(T);

// One input's part in a pack.
template <typename T, int Lanes> struct PackedInput {
  Loaded<T, Lanes> loaded = {};
  Loaded<T, 1> repeated = {};
  const bool exists, repeats;

  __device__ PackedInput(const void *input, bool repeats_, int64_t row_start, int64_t column,
                         int count)
      : exists(input), repeats(repeats_) {
    if (!exists) return;
    const T *start = static_cast<const T *>(input) + row_start;
    if (repeats)
      repeated = load<1>(start);
    else
      loaded = load<Lanes>(start + column, count);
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
  int64_t pack = walk_item();
  int64_t row = rows.several_rows ? rows.row_packs.divide(pack) : 0;
  int64_t column = (pack - row * rows.row_packs.value) * lanes;
  int count = static_cast<int>(min(rows.count - pack * lanes, int64_t{lanes}));
  grid_dependency_wait();
  if (count <= 0) return;

  // All loads are issued before the first is needed.
  auto fetch = [&](auto input) {
    constexpr int i = decltype(input)::value;
    return PackedInput<std::conditional_t<i == Formula<Op>::mask, uint8_t, T>, lanes>(
        i < Formula<Op>::inputs ? operands.input[i] : nullptr, rows.repeats[i],
        row * rows.row_stride[i + 1], column, count);
  };
  auto first = fetch(std::integral_constant<int, 0>{});
  auto second = fetch(std::integral_constant<int, 1>{});
  auto third = fetch(std::integral_constant<int, 2>{});

  if (Op == MAP_clamp && operands.fault &&
      second.at(0, operands.constant[1]) > third.at(0, operands.constant[2]))
    return raise_fault(operands.fault, FAULT_BOUNDS);
  bool faults = false;
  store<lanes>(static_cast<Result *>(operands.result) + row * rows.row_stride[0] + column, count,
               [&](int lane) {
                 V a = first.at(lane, operands.constant[0]),
                   b = second.at(lane, operands.constant[1]),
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

// Only the first `count` lanes exist.
template <MapOp Op, typename V, int Inputs>
__device__ Batch<V, 1> apply_batch(const Batch<V, Inputs> &x, V scale, int count, Fault *fault) {
  Batch<V, 1> out = {};
  if constexpr (Formula<Op>::inputs == Inputs && is_defined<Op, V>) {
    bool faults = false;
#pragma unroll
    for (int lane = 0; lane < BATCH<V>; lane++) {
      V a = x.value[0][lane], b = x.value[1 % Inputs][lane], c = x.value[2 % Inputs][lane];
      if constexpr (is_integer<V>) faults |= lane < count && divides_by_zero(Op, a, b, c);
      out.value[0][lane] = Formula<Op>::apply(a, b, c, scale);
    }
    if (faults) raise_fault(fault, FAULT_DIVISION);
  } else {
    __builtin_unreachable();
  }
  return out;
}

template <typename V, int Inputs>
__device__ __noinline__ Batch<V, 1> apply_any(MapOp op, Batch<V, Inputs> x, V scale, int count,
                                              Fault *fault) {
#define APPLY_CASE(name, signature, domain, real, integer) \
  case MAP_##name: return apply_batch<MAP_##name>(x, scale, count, fault);
  switch (op) {
    MAP_OPS(APPLY_CASE)
  default: return {};
  }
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
  auto is_bytes = [&](int i) { return Inputs == 3 && i < 2 && operands.is_bytes[i]; };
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
                           : is_bytes(i)      ? static_cast<V>(word != 0)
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

template <typename T> bool describe_packs(const MapPlan &plan, int mask, PackedRows &rows) {
  const Walk &walk = plan.walk;
  int last = walk.rank - 1;
  if (last > 1 || !moves_in_packs(walk, 0, dtype_size(plan.result_dtype), LANES<T>)) return false;
  rows = {walk.count, last ? Divisor(walk.size[last] / LANES<T>) : Divisor(), {}, last > 0};
  for (int i = 0; i < MAX_OPERANDS; i++) rows.row_stride[i] = walk.stride[i][0];
  for (int i = 0; i < MAP_INPUTS; i++) {
    size_t size = dtype_size(map_input_dtype(&plan, i));
    rows.repeats[i] = walk.stride[i + 1][last] == 0;
    if (i == mask && size > 1) return false;
    if (!rows.repeats[i] && !moves_in_packs(walk, i + 1, size, LANES<T>)) return false;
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

template <typename T> struct MapKernels {
  void (*packs)(MapOperands<T>, PackedRows);
  decltype(&launch_strided<T, 1>) strided;
  int mask;
  bool compares;
};

template <MapOp Op, typename T> MapKernels<T> kernels_for() {
  using F = Formula<Op>;
  if constexpr (is_defined<Op, T>)
    return {map_packs<Op, T>, launch_strided<T, F::inputs>, F::mask, F::domain == MAP_COMPARISON};
  else
    return {};
}

template <typename T>
cudaError_t launch_map_of(const MapPlan &plan, Fault *fault, cudaStream_t stream) {
#define KERNELS_FOR(name, signature, domain, real, integer) kernels_for<MAP_##name, T>(),
  static const MapKernels<T> all[] = {MAP_OPS(KERNELS_FOR)};
  const MapKernels<T> &kernels = all[plan.op];
  if (!kernels.packs) return cudaErrorInvalidValue;
  PackedRows rows;
  if (!describe_packs<T>(plan, kernels.mask, rows))
    return kernels.strided(plan, kernels.compares, fault, stream);
  auto packs = kernels.packs;
  if constexpr (!is_integer<T>)
    if (is_uncommon_power(plan)) packs = map_packs<MAP_uncommon_power, T>;
  return launch_dependent(packs, walk_grid(rows.count, LANES<T>), stream, {plan, fault}, rows);
}
