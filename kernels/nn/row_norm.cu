// Layer and RMS normalization. A block takes a tile of rows, and a thread the same columns of each.
// Only the first pass over a tile reads device memory; later ones find it in registers or cache.
#include "kernels/nn/block.cuh"
#include "kernels/nn/launchers.h"

namespace {

constexpr int TILE = 4, FEW_ROWS = 1024, MOST_THREADS = 512, SUMMING_THREADS = 1024;

// Of the backward kernel, on a multiprocessor: this bounds its registers.
constexpr int resident_threads(int lanes) { return lanes == 8 ? 512 : lanes == 4 ? 640 : 1024; }

// Past the last row, a tile repeats that row.
template <typename T, int Lanes, int Rows = TILE> struct Tile {
  using V = Compute<T>;
  static constexpr bool HAS_NEIGHBOURS = std::is_same_v<T, float> && Lanes == 4;
  const RowNormPlan &plan;
  int64_t first;
  int rows;

  __device__ Tile(const RowNormPlan &plan_, int64_t index)
      : plan(plan_), first(index * Rows),
        rows(static_cast<int>(min(int64_t{Rows}, plan.rows - first))) {}

  __device__ int64_t row(int nth) const { return first + min(nth, rows - 1); }
  __device__ V *statistics(int nth) const {
    return static_cast<V *>(plan.statistics) + row(nth) * NORM_STATISTICS;
  }

  template <typename Visit> __device__ void each_column(Visit visit) const {
#pragma unroll 1
    for (int64_t column = threadIdx.x * Lanes; column < plan.columns; column += blockDim.x * Lanes)
      visit(column);
  }

  template <typename Element>
  __device__ void read(const void *tensor, int64_t column,
                       Loaded<Element, Lanes> (&packs)[Rows]) const {
#pragma unroll
    for (int nth = 0; nth < Rows; nth++)
      packs[nth] =
          load<Lanes>(static_cast<const Element *>(tensor) + row(nth) * plan.columns + column);
  }

  template <typename Narrow>
  __device__ void read_widened(int64_t column, Loaded<T, Lanes> (&packs)[Rows]) const {
    Loaded<Narrow, Lanes> narrow[Rows];
    read(plan.gradient, column, narrow);
#pragma unroll
    for (int nth = 0; nth < Rows; nth++)
      store<Lanes>(reinterpret_cast<T *>(&packs[nth]), [&](int lane) { return narrow[nth][lane]; });
  }

  __device__ void read_gradient(int64_t column, Loaded<T, Lanes> (&packs)[Rows]) const {
    if constexpr (HAS_NEIGHBOURS)
      if (plan.gradient_is_narrow)
        return plan.narrow_dtype == DTYPE_FLOAT16 ? read_widened<half>(column, packs)
                                                  : read_widened<nv_bfloat16>(column, packs);
    read(plan.gradient, column, packs);
  }

  // Writes `value(nth, lane)`.
  template <typename Value> __device__ void write(int64_t column, Value value) const {
#pragma unroll
    for (int nth = 0; nth < Rows; nth++) {
      V values[Lanes];
      for (int lane = 0; lane < Lanes; lane++) values[lane] = value(nth, lane);
      auto put = [&](auto *tensor) {
        if (tensor && nth < rows)
          store<Lanes>(tensor + (first + nth) * plan.columns + column,
                       [&](int lane) { return values[lane]; });
      };
      put(static_cast<T *>(plan.result));
      if (!HAS_NEIGHBOURS) continue;
      if (plan.narrow_dtype == DTYPE_FLOAT16)
        put(static_cast<half *>(plan.narrow_result));
      else
        put(static_cast<nv_bfloat16 *>(plan.narrow_result));
    }
  }

  __device__ void read_parameter(const void *vector, int64_t column, V absent,
                                 V (&values)[Lanes]) const {
    auto unpack = [&](auto pack) {
      for (int lane = 0; lane < Lanes; lane++) values[lane] = pack[lane];
    };
    if (!vector)
      for (V &value : values) value = absent;
    else if (sizeof(T) < sizeof(V) && plan.parameter_dtype == plan.dtype)
      unpack(load<Lanes>(static_cast<const T *>(vector) + column));
    else
      unpack(load<Lanes>(static_cast<const V *>(vector) + column));
  }

  // Whether a thread has one pack of each row at most, and so keeps it from pass to pass.
  __device__ bool is_held() const { return plan.columns <= blockDim.x * Lanes; }

  // Gives each row the mean of `term(nth, x)`.
  template <typename Term>
  __device__ void average(V (&means)[Rows], Loaded<T, Lanes> (&x)[Rows], Term term) const {
    each_column([&](int64_t column) {
      if (!is_held()) read(plan.input, column, x);
#pragma unroll
      for (int nth = 0; nth < Rows; nth++)
        for (int lane = 0; lane < Lanes; lane++) means[nth] += term(nth, x[nth][lane]);
    });
    sum_along_x(means);
    for (V &mean : means) mean /= static_cast<V>(plan.columns);
  }
};

template <typename T, int Lanes, int Rows>
__global__ void __launch_bounds__(MOST_THREADS)
    normalize_rows(const __grid_constant__ RowNormPlan plan) {
  grid_dependency_wait();
  using V = Compute<T>;
  Tile<T, Lanes, Rows> tile(plan, blockIdx.x);
  V mean[Rows] = {}, inverse[Rows] = {};
  Loaded<T, Lanes> x[Rows];
  V weight[Lanes], bias[Lanes];
  auto read_parameters = [&](int64_t column) {
    tile.read_parameter(plan.weight, column, 1, weight);
    tile.read_parameter(plan.bias, column, 0, bias);
  };
  if (tile.is_held())
    tile.each_column([&](int64_t column) {
      tile.read(plan.input, column, x);
      read_parameters(column);
    });
  if (plan.centered) tile.average(mean, x, [](int, V x) { return x; });
  tile.average(inverse, x, [&](int nth, V x) { return (x - mean[nth]) * (x - mean[nth]); });
#pragma unroll
  for (int nth = 0; nth < Rows; nth++) {
    inverse[nth] = INVERSE_DEVIATION(inverse[nth], static_cast<V>(plan.epsilon));
    if (threadIdx.x > 0) continue;
    tile.statistics(nth)[NORM_MEAN] = mean[nth];
    tile.statistics(nth)[NORM_INVERSE] = inverse[nth];
  }
  tile.each_column([&](int64_t column) {
    if (!tile.is_held()) {
      tile.read(plan.input, column, x);
      read_parameters(column);
    }
    tile.write(column, [&](int nth, int lane) {
      return NORMALIZED(x[nth][lane], mean[nth], inverse[nth]) * weight[lane] + bias[lane];
    });
  });
}

// Each block adds up its tiles' part of the parameters' gradients in two rows of `partials`.
template <typename T, int Lanes>
__global__ void __launch_bounds__(sizeof(T) < 8 ? resident_threads(Lanes) : MOST_THREADS, 1)
    differentiate_rows(const __grid_constant__ RowNormPlan plan, Compute<T> *partials) {
  grid_dependency_wait();
  using V = Compute<T>;
  bool adds = Tile<T, Lanes>::HAS_NEIGHBOURS && plan.addend;
  V of_weight[Lanes] = {}, of_bias[Lanes] = {}; // kept from tile to tile, if the rows are held
  for (int64_t index = blockIdx.x; index * TILE < plan.rows; index += gridDim.x) {
    Tile<T, Lanes> tile(plan, index);
    V mean[TILE], inverse[TILE], sums[2 * TILE] = {}, weight[Lanes];
    Loaded<T, Lanes> x[TILE], gradient[TILE], addend[TILE] = {};
#pragma unroll
    for (int nth = 0; nth < TILE; nth++) {
      mean[nth] = tile.statistics(nth)[NORM_MEAN];
      inverse[nth] = tile.statistics(nth)[NORM_INVERSE];
    }
    auto read = [&](int64_t column) {
      tile.read(plan.input, column, x);
      if (adds) tile.read(plan.addend, column, addend);
      tile.read_gradient(column, gradient);
      tile.read_parameter(plan.weight, column, 1, weight);
    };
    auto normalized = [&](int nth, int lane) {
      return NORMALIZED(x[nth][lane], mean[nth], inverse[nth]);
    };

    tile.each_column([&](int64_t column) {
      read(column);
#pragma unroll
      for (int nth = 0; nth < TILE; nth++)
        for (int lane = 0; lane < Lanes; lane++) {
          V slope = gradient[nth][lane] * weight[lane];
          sums[nth] += slope;
          sums[TILE + nth] += slope * normalized(nth, lane);
        }
    });
    sum_along_x(sums);
    V share = 1 / static_cast<V>(plan.columns);
    for (V &sum : sums) sum *= share;

    tile.each_column([&](int64_t column) {
      if (!tile.is_held()) read(column);
      auto add = [&](V *target, V(&so_far)[Lanes], auto factor) {
        if (!tile.is_held()) {
          Loaded<V, Lanes> earlier = index == blockIdx.x ? Loaded<V, Lanes>{} : load<Lanes>(target);
          for (int lane = 0; lane < Lanes; lane++) so_far[lane] = earlier[lane];
        }
        for (int lane = 0; lane < Lanes; lane++) {
          V sum = 0;
#pragma unroll
          for (int nth = 0; nth < TILE; nth++)
            if (nth < tile.rows) sum += gradient[nth][lane] * factor(nth, lane);
          so_far[lane] += sum;
        }
        if (!tile.is_held() || (index + gridDim.x) * TILE >= plan.rows)
          store<Lanes>(target, [&](int lane) { return so_far[lane]; });
      };
      if (partials) {
        V *own = partials + 2 * plan.columns * blockIdx.x + column;
        add(own, of_weight, normalized);
        add(own + plan.columns, of_bias, [](int, int) { return V{1}; });
      }
      tile.write(column, [&](int nth, int lane) {
        V slope = NORM_GRADIENT(gradient[nth][lane] * weight[lane], normalized(nth, lane),
                                inverse[nth], plan.centered ? sums[nth] : 0, sums[TILE + nth]);
        if constexpr (Tile<T, Lanes>::HAS_NEIGHBOURS)
          if (adds) return __fadd_rn(addend[nth][lane], slope);
        return slope;
      });
    });
  }
}

template <typename V>
__global__ void __launch_bounds__(SUMMING_THREADS)
    sum_partials(const V *partials, unsigned blocks, int64_t columns, V *of_weight, V *of_bias) {
  grid_dependency_wait();
  int64_t column = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  V sum[1] = {};
#pragma unroll 8
  for (unsigned block = threadIdx.y; block < blocks; block += blockDim.y)
    sum[0] += partials[2 * columns * block + min(column, 2 * columns - 1)];
  sum_along_y<SUMMING_THREADS>(sum);
  if (threadIdx.y > 0 || column >= 2 * columns) return;
  (column < columns ? of_weight[column] : of_bias[column - columns]) = sum[0];
}

// 16-bit rows go 8 at a time, if they still keep a warp busy.
int lanes_of(const RowNormPlan &plan) {
  std::initializer_list<const void *> tensors = {plan.input,        plan.weight, plan.bias,
                                                 plan.gradient,     plan.result, plan.addend,
                                                 plan.narrow_result};
  if (dtype_size(plan.dtype) == 2 && plan.columns > int64_t{4} * WARP &&
      fits_lanes(8, plan.columns, tensors))
    return 8;
  return lanes_for(plan.dtype, plan.columns, tensors);
}

// Backward each block has partial sums, so there are only as many as a large GPU's registers hold
// at once. Their number does not depend on the GPU, and so neither do the bits.
Grid grid_of(const RowNormPlan &plan) {
  constexpr int64_t MULTIPROCESSORS = 128, MOST_PARTIALS = 1 << 23;
  int lanes = lanes_of(plan);
  int64_t packs = plan.columns / lanes, blocks = ceil_div(plan.rows, TILE);
  unsigned threads = warps_for(ceil_div(packs, ceil_div(packs, MOST_THREADS)), MOST_THREADS);
  if (plan.weight_gradient) {
    int64_t resident = resident_threads(lanes) / threads;
    int64_t most = std::min(MULTIPROCESSORS * resident, ceil_div(MOST_PARTIALS, plan.columns));
    blocks = ceil_div(blocks, ceil_div(blocks, most));
  }
  return {static_cast<unsigned>(std::min<int64_t>(blocks, UINT32_MAX)), threads};
}

} // namespace

bool row_norm_has_kernel(const RowNormPlan *plan) {
  return !row_norm_has_neighbours(plan) || (plan->dtype == DTYPE_FLOAT32 && lanes_of(*plan) == 4);
}

size_t row_norm_scratch_bytes(const RowNormPlan *plan) {
  if (!plan->weight_gradient) return 0;
  return 2 * plan->columns * grid_of(*plan).blocks.x * compute_size(plan->dtype);
}

cudaError_t launch_row_norm(const RowNormPlan *plan, void *scratch, cudaStream_t stream) {
  Grid grid = grid_of(*plan);
  return with_lanes<8>(plan->dtype, lanes_of(*plan), [&](auto tag, auto lanes) {
    using T = typename decltype(tag)::Type;
    using V = Compute<T>;
    // A few rows take as long as the kernel's code takes to arrive, so they get a shorter one.
    if (!plan->gradient && plan->rows <= FEW_ROWS)
      return launch_dependent(normalize_rows<T, lanes, 1>,
                              {static_cast<unsigned>(plan->rows), grid.threads}, stream, *plan);
    if (!plan->gradient)
      return launch_dependent(normalize_rows<T, lanes, TILE>, grid, stream, *plan);
    auto *partials = static_cast<V *>(scratch);
    cudaError_t error =
        launch_dependent(differentiate_rows<T, lanes>, grid, stream, *plan, partials);
    if (error != cudaSuccess || !partials) return error;
    constexpr unsigned WIDTH = 16;
    Grid summing = {static_cast<unsigned>(ceil_div(2 * plan->columns, WIDTH)),
                    {WIDTH, SUMMING_THREADS / WIDTH}};
    return launch_dependent(sum_partials<V>, summing, stream, partials, grid.blocks.x,
                            plan->columns, static_cast<V *>(plan->weight_gradient),
                            static_cast<V *>(plan->bias_gradient));
  });
}
