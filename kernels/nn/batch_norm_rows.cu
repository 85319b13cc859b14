// 16-bit batch normalization with the channels last, in three launches: sums over bands of rows,
// their totals, and then the result. A thread has 8 channels. The grid passes through the rows
// together, and the second time backwards, so that it finds the last ones in L2.
#include "kernels/common/retry.h"
#include "kernels/nn/batch_norm.cuh"
#include "kernels/nn/launchers.h"

namespace {

constexpr int THREADS = 256, BLOCKS_EACH = 2, LANES = 8, WIDEST = 16;

struct Job {
  ChannelNormPlan plan;
  unsigned width, tiles, bands;
  double2 *sums = nullptr; // channels × bands: of x and x², or of g and g·(x - mean)
  float2 *means = nullptr; // for each channel, as NORM_GRADIENT takes them

  Job(const ChannelNormPlan &given, int multiprocessors)
      : plan(given), width(power_of_2_for(plan.channels / LANES, WIDEST)),
        tiles(ceil_div(plan.channels / LANES, width)),
        bands(std::clamp<int64_t>(BLOCKS_EACH * multiprocessors / tiles, 1,
                                  ceil_div(plan.places, 4 * THREADS / width))) {}

  size_t sum_bytes() const { return sizeof(double2) * plan.channels * bands; }
};

// One thread's rows of its channels.
template <typename T> struct Column {
  using Values = Loaded<T, LANES>;
  const ChannelNormPlan &plan;
  int channel = (blockIdx.x * blockDim.x + threadIdx.x) * LANES;
  int first = blockIdx.y * blockDim.y + threadIdx.y, stride = gridDim.y * blockDim.y;
  int count =
      channel < plan.channels ? (static_cast<int>(plan.places) - first + stride - 1) / stride : 0;

  __device__ int offset(int step) const {
    return (first + step * stride) * static_cast<int>(plan.channels) + channel;
  }

  __device__ Values read(const void *tensor, int step) const {
    return load<LANES>(static_cast<const T *>(tensor) + offset(step));
  }

  template <typename Value> __device__ void write(void *tensor, int step, Value value) const {
    store<LANES>(static_cast<T *>(tensor) + offset(step), value);
  }

  __device__ float statistic(int lane, int which) const {
    return static_cast<const float *>(plan.statistics)[(channel + lane) * NORM_STATISTICS + which];
  }

  __device__ float parameter(const void *vector, int lane, float absent) const {
    return vector ? static_cast<const float *>(vector)[channel + lane] : absent;
  }

  // About this thread's first row, and then about 0, for which a double has digits to spare.
  __device__ void sum_values(double2 (&totals)[LANES]) const {
    Values origin = read(plan.input, 0);
    float sums[LANES] = {}, squares[LANES] = {};
    sweep<8>(
        count, false, [&](int step) { return read(plan.input, step); },
        [&](int, const Values &x) {
#pragma unroll
          for (int lane = 0; lane < LANES; lane++) {
            float shift = x[lane] - origin[lane];
            sums[lane] += shift, squares[lane] += shift * shift;
          }
        });
#pragma unroll
    for (int lane = 0; lane < LANES; lane++) {
      double start = origin[lane], sum = start * count + sums[lane];
      totals[lane] = {sum, start * (sum + sums[lane]) + squares[lane]};
    }
  }

  __device__ void sum_gradients(double2 (&totals)[LANES]) const {
    float mean[LANES], sums[LANES] = {}, products[LANES] = {};
#pragma unroll
    for (int lane = 0; lane < LANES; lane++) mean[lane] = statistic(lane, NORM_MEAN);
    sweep<4>(
        count, false,
        [&](int step) {
          return Gradients<T, LANES>(plan, [&](const void *tensor) { return read(tensor, step); });
        },
        [&](int step, const Gradients<T, LANES> &in) {
          Values g = in.used(plan);
          if (plan.gradient_used)
            write(plan.gradient_used, step, [&](int lane) { return g.element(lane); });
#pragma unroll
          for (int lane = 0; lane < LANES; lane++)
            sums[lane] += g[lane], products[lane] += g[lane] * (in.x[lane] - mean[lane]);
        });
#pragma unroll
    for (int lane = 0; lane < LANES; lane++) totals[lane] = {sums[lane], products[lane]};
  }
};

template <typename T, bool Backward>
__global__ void __launch_bounds__(THREADS, BLOCKS_EACH) sum_bands(const __grid_constant__ Job job) {
  __shared__ double2 board[LANES][THREADS + 1];
  Column<T> column = {job.plan};
  double2 totals[LANES] = {};
  grid_dependency_wait();
  if (column.count > 0) Backward ? column.sum_gradients(totals) : column.sum_values(totals);
  unsigned thread = threadIdx.y * blockDim.x + threadIdx.x;
#pragma unroll
  for (int lane = 0; lane < LANES; lane++) board[lane][thread] = totals[lane];
  __syncthreads();
  int64_t channel = blockIdx.x * blockDim.x * LANES + thread;
  if (thread >= blockDim.x * LANES || channel >= job.plan.channels) return;
  double2 total = {};
  for (unsigned from = thread / LANES; from < THREADS; from += blockDim.x)
    total.x += board[thread % LANES][from].x, total.y += board[thread % LANES][from].y;
  job.sums[channel * job.bands + blockIdx.y] = total;
}

// A warp for each channel.
__global__ void __launch_bounds__(THREADS) total_bands(const __grid_constant__ Job job) {
  const ChannelNormPlan &plan = job.plan;
  int64_t channel = blockIdx.x * blockDim.y + threadIdx.y;
  double sums[2] = {}, rows = static_cast<double>(plan.places);
  grid_dependency_wait();
#pragma unroll 4
  for (unsigned band = threadIdx.x; job.sums && band < job.bands; band += WARP) {
    double2 pair = job.sums[channel * job.bands + band];
    sums[0] += pair.x, sums[1] += pair.y;
  }
  sum_along_x(sums);
  if (threadIdx.x > 0) return;
  if (!plan.gradient) {
    double squares = sums[1] - sums[0] * sums[0] / rows;
    return set_float_statistics(&plan, channel, sums[0] / rows, squares < 0 ? 0 : squares);
  }
  sums[1] *= static_cast<const float *>(plan.statistics)[channel * NORM_STATISTICS + NORM_INVERSE];
  static_cast<float *>(plan.bias_gradient)[channel] = sums[0];
  static_cast<float *>(plan.weight_gradient)[channel] = sums[1];
  double share = (plan.weight ? static_cast<const float *>(plan.weight)[channel] : 1) / rows;
  job.means[channel] = plan.uses_running ? float2{} : make_float2(sums[0] * share, sums[1] * share);
}

template <typename T, bool Backward>
__global__ void __launch_bounds__(THREADS, BLOCKS_EACH)
    write_rows(const __grid_constant__ Job job) {
  const ChannelNormPlan &plan = job.plan;
  Column<T> column = {plan};
  grid_dependency_wait();
  if (column.count == 0) return;
  float mean[LANES], inverse[LANES], weight[LANES];
  float2 more[LANES]; // the two means, or forward the bias
#pragma unroll
  for (int lane = 0; lane < LANES; lane++) {
    mean[lane] = column.statistic(lane, NORM_MEAN);
    inverse[lane] = column.statistic(lane, NORM_INVERSE);
    weight[lane] = column.parameter(plan.weight, lane, 1);
    more[lane] =
        Backward ? job.means[column.channel + lane] : float2{column.parameter(plan.bias, lane, 0)};
  }
  const void *other = !Backward            ? plan.addend
                      : plan.gradient_used ? plan.gradient_used
                                           : plan.gradient;
  struct Operands {
    Loaded<T, LANES> x, other;
  };
  auto fetch = [&](int step) {
    Operands in;
    in.x = column.read(plan.input, step);
    if (Backward || other) in.other = column.read(other, step);
    return in;
  };
  sweep<4>(column.count, true, fetch, [&](int step, const Operands &in) {
    column.write(plan.result, step, [&](int lane) {
      float normalized = NORMALIZED(in.x[lane], mean[lane], inverse[lane]);
      if constexpr (Backward)
        return NORM_GRADIENT(in.other[lane] * weight[lane], normalized, inverse[lane], more[lane].x,
                             more[lane].y);
      else
        return with_folded_work<T>(plan, normalized * weight[lane] + more[lane].x, in.other[lane]);
    });
  });
}

template <typename T, bool Backward> cudaError_t start(const Job &job, cudaStream_t stream) {
  Grid grid = {{job.tiles, job.bands}, {job.width, THREADS / job.width}},
       totals = {static_cast<unsigned>(job.plan.channels / LANES), {WARP, LANES}};
  cudaError_t error =
      job.sums ? launch_dependent(sum_bands<T, Backward>, grid, stream, job) : cudaSuccess;
  if (!error) error = launch_dependent(total_bands, totals, stream, job);
  return error ? error
               : without_retry(launch_dependent(write_rows<T, Backward>, grid, stream, job));
}

} // namespace

bool batch_norm_suits_rows(const ChannelNormPlan *plan) {
  return !plan->groups && plan->channels_last && plan->samples == 1 &&
         dtype_size(plan->dtype) == 2 && plan->channels * plan->places <= 1 << 30 &&
         plan->channels % LANES == 0 &&
         fits_lanes(4, plan->channels,
                    {plan->input, plan->gradient, plan->result, plan->addend, plan->rectified,
                     plan->gradient_used});
}

size_t batch_norm_rows_scratch_bytes(const ChannelNormPlan *plan, int multiprocessors) {
  if (plan->uses_running && !plan->gradient) return 0;
  return Job(*plan, multiprocessors).sum_bytes() + sizeof(float2) * plan->channels;
}

cudaError_t launch_batch_norm_rows(const ChannelNormPlan *plan, void *scratch, int multiprocessors,
                                   cudaStream_t stream) {
  Job job(*plan, multiprocessors);
  if (scratch) {
    job.sums = static_cast<double2 *>(scratch);
    job.means = reinterpret_cast<float2 *>(static_cast<char *>(scratch) + job.sum_bytes());
  }
  if (plan->dtype == DTYPE_FLOAT16)
    return plan->gradient ? start<__half, true>(job, stream) : start<__half, false>(job, stream);
  return plan->gradient ? start<__nv_bfloat16, true>(job, stream)
                        : start<__nv_bfloat16, false>(job, stream);
}
