// Elementwise kernels in two layouts. Each operation has its own kernel for rows that move 16
// bytes at a time; all of them share one kernel per dtype for any other strides.
#pragma once

#include "core/plans/map.h"
#include "kernels/common/element.cuh"
#include "kernels/common/fault.cuh"
#include "kernels/common/retry.h"
#include "kernels/common/walk.cuh"

template <MapOp Op> struct Formula;

#define DEFINE_FORMULA(name, signature_text, map_domain, real, integer)   \
  template <> struct Formula<MAP_##name> {                                \
    static constexpr MapDomain domain = map_domain;                       \
    static constexpr int inputs = count_inputs(signature_text);           \
    template <typename V> static __device__ V apply(V a, V b, V c, V s) { \
      if constexpr (is_integer<V>)                                        \
        return static_cast<V>(integer);                                   \
      else                                                                \
        return static_cast<V>(real);                                      \
    }                                                                     \
  };
constexpr int count_inputs(const char *signature) {
  return *signature ? (*signature != 's') + count_inputs(signature + 1) : 0;
}
MAP_OPS(DEFINE_FORMULA)

template <MapOp Op, typename T>
constexpr bool is_defined = Formula<Op>::domain != (is_integer<T> ? MAP_FLOATS : MAP_INTEGERS);

template <MapOp Op, typename T>
using ResultOf = std::conditional_t<Formula<Op>::domain == MAP_COMPARISON, uint8_t, T>;

template <typename T> struct MapOperands {
  void *result;
  const T *input[MAP_INPUTS]; // NULL for a constant
  Compute<T> constant[MAP_INPUTS], scale;
  Fault *fault;

  MapOperands(const MapPlan &plan, Fault *fault_)
      : result(plan.walk.data[0]), scale(scalar_as<Compute<T>>(plan.scale)), fault(fault_) {
    for (int i = 0; i < MAP_INPUTS; i++) {
      input[i] = static_cast<const T *>(plan.walk.data[i + 1]);
      constant[i] = scalar_as<Compute<T>>(plan.constant[i]);
    }
  }
};

// A walk of one or two dimensions, counted in packs.
struct PackedRows {
  int64_t packs;
  Divisor row_packs; // used only with several rows
  int64_t row_stride[MAX_OPERANDS];
  bool several_rows, repeats[MAP_INPUTS]; // an input that repeats has one element for each row
};

template <typename T> constexpr int LANES = 16 / sizeof(T);

template <MapOp Op, typename T>
__global__ void __launch_bounds__(WALK_THREADS)
    map_packs(MapOperands<T> operands, PackedRows rows) {
  grid_dependency_wait();
  using V = Compute<T>;
  using Result = ResultOf<Op, T>;
  constexpr int lanes = LANES<T>;
  int64_t pack = walk_item();
  if (pack >= rows.packs) return;
  int64_t row = rows.several_rows ? rows.row_packs.divide(pack) : 0;
  int64_t column = (pack - row * rows.row_packs.value) * lanes;

  // All loads are issued before the first is needed.
  Pack<T, lanes> loaded[MAP_INPUTS] = {};
#pragma unroll
  for (int i = 0; i < Formula<Op>::inputs; i++) {
    if (!operands.input[i]) continue;
    const T *start = operands.input[i] + row * rows.row_stride[i + 1];
    if (rows.repeats[i])
      loaded[i].lane[0] = *start;
    else
      loaded[i] = *reinterpret_cast<const Pack<T, lanes> *>(start + column);
  }

  Pack<Result, lanes> out;
#pragma unroll
  for (int lane = 0; lane < lanes; lane++) {
    V x[MAP_INPUTS];
#pragma unroll
    for (int i = 0; i < MAP_INPUTS; i++)
      x[i] = operands.input[i]
                 ? convert<V>(rows.repeats[i] ? loaded[i].lane[0] : loaded[i].lane[lane])
                 : operands.constant[i];
    if (is_integer<T> && divides_by_zero(Op, x[0], x[1], x[2]))
      raise_fault(operands.fault, FAULT_DIVISION);
    out.lane[lane] = convert<Result>(Formula<Op>::apply(x[0], x[1], x[2], operands.scale));
  }
  *reinterpret_cast<Pack<Result, lanes> *>(static_cast<Result *>(operands.result) +
                                           row * rows.row_stride[0] + column) = out;
}

template <typename V> __device__ __noinline__ V apply_any(MapOp op, V a, V b, V c, V s) {
#define APPLY_CASE(name, signature, domain, real, integer) \
  case MAP_##name: return Formula<MAP_##name>::apply(a, b, c, s);
  switch (op) {
    MAP_OPS(APPLY_CASE)
  default: return 0;
  }
}

constexpr int STRIDED_PER_THREAD = 4;

template <typename T>
__global__ void __launch_bounds__(WALK_THREADS)
    map_strided(MapOp op, bool compares, MapOperands<T> operands, Indexer<MAX_OPERANDS> indexer,
                int64_t first, int64_t count, int per_thread) {
  grid_dependency_wait();
  using V = Compute<T>;
  V x[STRIDED_PER_THREAD][MAP_INPUTS];
  int64_t target[STRIDED_PER_THREAD];
#pragma unroll
  for (int nth = 0; nth < STRIDED_PER_THREAD; nth++) {
    int64_t index = first + walk_item(per_thread, nth), offset[MAX_OPERANDS];
    target[nth] = -1;
    if (nth >= per_thread || index >= count) continue;
    indexer.locate(index, offset);
    target[nth] = offset[0];
#pragma unroll
    for (int i = 0; i < MAP_INPUTS; i++)
      x[nth][i] =
          operands.input[i] ? convert<V>(operands.input[i][offset[i + 1]]) : operands.constant[i];
  }
#pragma unroll
  for (int nth = 0; nth < STRIDED_PER_THREAD; nth++) {
    if (target[nth] < 0) break;
    if (is_integer<T> && divides_by_zero(op, x[nth][0], x[nth][1], x[nth][2]))
      raise_fault(operands.fault, FAULT_DIVISION);
    V value = apply_any(op, x[nth][0], x[nth][1], x[nth][2], operands.scale);
    if (compares)
      static_cast<uint8_t *>(operands.result)[target[nth]] = value != 0;
    else
      static_cast<T *>(operands.result)[target[nth]] = convert<T>(value);
  }
}

// Below this many elements a launch costs more than the work, so one beats two.
constexpr int64_t SMALL_MAP = 1 << 17;

template <typename T> bool describe_packs(const MapPlan &plan, PackedRows &rows) {
  const Walk &walk = plan.walk;
  int last = walk.rank - 1;
  if (last > 1 || !moves_in_packs(walk, 0, dtype_size(plan.result_dtype), LANES<T>)) return false;
  if (walk.count % LANES<T> != 0 && walk.count < SMALL_MAP) return false;
  rows = {
      walk.count / LANES<T>, last ? Divisor(walk.size[last] / LANES<T>) : Divisor(), {}, last > 0};
  for (int i = 0; i < MAX_OPERANDS; i++) rows.row_stride[i] = walk.stride[i][0];
  for (int i = 0; i < MAP_INPUTS; i++) {
    rows.repeats[i] = walk.stride[i + 1][last] == 0;
    if (!rows.repeats[i] && !moves_in_packs(walk, i + 1, sizeof(T), LANES<T>)) return false;
  }
  return true;
}

template <MapOp Op, typename T>
cudaError_t launch_packs(const MapOperands<T> &operands, const PackedRows &rows,
                         cudaStream_t stream) {
  if constexpr (is_defined<Op, T>)
    return launch_dependent(map_packs<Op, T>, walk_grid(rows.packs), stream, operands, rows);
  else
    return cudaErrorInvalidValue;
}

template <typename T>
cudaError_t launch_map_of(const MapPlan &plan, Fault *fault, cudaStream_t stream) {
#define PACKS_LAUNCHER(name, signature, domain, real, integer) launch_packs<MAP_##name, T>,
  static constexpr decltype(&launch_packs<MAP_fill, T>) launchers[] = {MAP_OPS(PACKS_LAUNCHER)};
#define COMPARES(name, signature, domain, real, integer) domain == MAP_COMPARISON,
  static constexpr bool compares[] = {MAP_OPS(COMPARES)};

  MapOperands<T> operands(plan, fault);
  PackedRows rows;
  int64_t done = 0, count = plan.walk.count;
  if (describe_packs<T>(plan, rows)) {
    done = rows.packs * LANES<T>;
    cudaError_t error = launchers[plan.op](operands, rows, stream);
    if (error != cudaSuccess || done == count) return error;
  }
  int per_thread = count - done < SMALL_MAP ? 1 : STRIDED_PER_THREAD;
  cudaError_t error = launch_dependent(map_strided<T>, walk_grid(count - done, per_thread), stream,
                                       plan.op, compares[plan.op], operands,
                                       Indexer<MAX_OPERANDS>(plan.walk), done, count, per_thread);
  return done > 0 ? without_retry(error) : error;
}
