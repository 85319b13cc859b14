// Choosing an elementwise kernel, and the ones that all operations share: for transposed inputs,
// and for any other strides.
#pragma once

#include "kernels/common/staged.cuh"
#include "kernels/map/packs.cuh"

// The elements that share one jump to their operation's code.
template <typename V> constexpr int BATCH = 16 / sizeof(V);
template <typename V, int Rows> struct Batch { V value[Rows][BATCH<V>]; };

// Calls `function(constant)` with the operation, which `Chosen` admits.
template <typename Chosen, typename V, typename Function>
__device__ __forceinline__ void with_op(MapOp op, Function function) {
#define CALL_CASE(name, ...)                                                                   \
  case MAP_##name:                                                                             \
    if constexpr (Chosen::admits(Formula<MAP_##name>::signature) && is_defined<MAP_##name, V>) \
      return function(std::integral_constant<MapOp, MAP_##name>{});                            \
    __builtin_unreachable();
  switch (op) { EACH_FORMULA(CALL_CASE) }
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
  with_op<WithInputs<Inputs>, V>(op, [&](auto constant) {
    apply_lanes<decltype(constant)::value>(
        out.value[0], [&](int i, int lane) { return x.value[i % Inputs][lane]; }, scale, 0, count,
        fault);
  });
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

// The operations whose first so many inputs can be tensors, while the others are numbers. A tensor
// of one element can stand for a number.
template <int Tensors> struct WithTensors {
  static constexpr __host__ __device__ bool admits(const char *signature) {
    int input = 0;
    for (; *signature; input += *signature++ != 's') {
      const bool lacks_tensor = *signature == 'T' && input >= Tensors;
      const bool has_no_tensors = *signature == 'N' && input == 0;
      if (*signature == 'M' || lacks_tensor || has_no_tensors) return false;
    }
    return input >= Tensors;
  }
};

template <typename T, int Tensors>
constexpr int STAGED_BLOCKS = Tensors == 1 && sizeof(T) < 8 ? 6
                              : Tensors < 3                 ? 5
                                                            : 4;

// Each operation has a loop of its own. Inside one loop, the compiler would lift parts of the
// others above the jump.
template <typename T, int Tensors>
__global__ void __launch_bounds__(WALK_THREADS, resident_blocks(STAGED_BLOCKS<T, Tensors>))
    map_staged(MapOp op, const __grid_constant__ MapOperands<T> operands,
               const __grid_constant__ StagedTiles<T, Tensors> tiles) {
  using V = Compute<T>;
  const auto tile = tiles.stage(operands.input);
  with_op<WithTensors<Tensors>, V>(op, [&](auto constant) {
    constexpr MapOp Op = decltype(constant)::value;
    auto bound = [&](int i) {
      return i < Tensors ? convert<V>(*static_cast<const T *>(operands.input[i]))
                         : operands.constant[i];
    };
    if (Op == MAP_clamp && Tensors > 1 && operands.fault && bound(1) > bound(2))
      return raise_fault(operands.fault, FAULT_BOUNDS);
    tile.template write<ResultOf<Op, T>>(
        operands.result, [&](const auto &words, auto &results, int begin, int end) {
          auto input = [&](int i, int lane) {
            return i < Tensors ? value_of<T>(words[i % Tensors][lane]) : operands.constant[i];
          };
          apply_lanes<Op>(results, input, operands.scale, begin, end, operands.fault);
        });
  });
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

template <typename T, int Tensors> bool is_staged(const MapPlan &plan, const char *signature) {
  for (int i = 0; i < MAP_INPUTS; i++)
    if ((plan.walk.data[i + 1] != nullptr) != (i < Tensors) || plan.is_bytes[i]) return false;
  return WithTensors<Tensors>::admits(signature) &&
         StagedTiles<T, Tensors>::suit(plan.walk, dtype_size(plan.result_dtype));
}

template <typename T, int Tensors>
cudaError_t launch_staged(const MapPlan &plan, bool, Fault *fault, cudaStream_t stream) {
  StagedTiles<T, Tensors> tiles(plan.walk);
  return launch_dependent(map_staged<T, Tensors>, tiles.grid(), stream, plan.op, {plan, fault},
                          tiles);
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

// Of a plan with one dimension.
inline MapPlan stretch_of(MapPlan plan, int64_t first, int64_t count) {
  Walk &walk = plan.walk;
  walk.count = walk.size[0] = count;
  for (int i = 0; i < MAX_OPERANDS; i++) {
    size_t size = dtype_size(i == 0 ? plan.result_dtype : map_input_dtype(&plan, i - 1));
    walk.data[i] = static_cast<char *>(walk.data[i]) + first * walk.stride[i][0] * size;
  }
  return plan;
}

// The elements before the first whole pack of a long result, which are worth a launch of their own.
template <typename T> int64_t count_unaligned(const MapPlan &plan) {
  const Walk &walk = plan.walk;
  if (walk.rank > 1 || walk.stride[0][0] != 1 || walk.count < 1 << 22) return 0;
  return -(reinterpret_cast<uintptr_t>(walk.data[0]) / dtype_size(plan.result_dtype)) % LANES<T>;
}

template <typename T>
cudaError_t launch_map_of(const MapPlan &given, Fault *fault, cudaStream_t stream) {
  if (int64_t head = count_unaligned<T>(given)) {
    cudaError_t error = launch_map_of<T>(stretch_of(given, 0, head), fault, stream);
    MapPlan rest = stretch_of(given, head, given.walk.count - head);
    return error ? error : without_retry(launch_map_of<T>(rest, fault, stream));
  }
#define KERNELS_FOR(name, signature, domain, real, integer) kernels_for<MAP_##name, T>(),
  static const MapKernels<T> all[] = {EACH_FORMULA(KERNELS_FOR)};
  MapPlan plan = given;
  plan.op = quickest_op(given);
  const MapKernels<T> &kernels = all[plan.op];
  if (!kernels.packs) return cudaErrorInvalidValue;
  if (PackedRows rows; describe_packs<T>(plan, kernels.mask, rows))
    return launch_packs(kernels.packs, plan, rows, fault, stream);
  auto launch = is_staged<T, 1>(plan, kernels.signature)   ? launch_staged<T, 1>
                : is_staged<T, 2>(plan, kernels.signature) ? launch_staged<T, 2>
                : is_staged<T, 3>(plan, kernels.signature) ? launch_staged<T, 3>
                                                           : kernels.strided;
  return launch(plan, kernels.compares, fault, stream);
}
