// Batch and group normalization in three launches: two numbers for each chunk of each plane, those
// merged for each unit, and then the result.
#include "kernels/common/retry.h"
#include "kernels/common/walk.cuh"
#include "kernels/nn/block.cuh"
#include "kernels/nn/launchers.h"

namespace {

constexpr int THREADS = 256, STEPS = 8, MERGING_THREADS = 512;

template <typename V> struct alignas(2 * sizeof(V)) Pair { V first, second; };

// With the channels last, a block takes one chunk of neighbouring planes, and threadIdx.x runs over
// the channels. Otherwise each threadIdx.y has a chunk of its own.
struct Job {
  ChannelNormPlan plan;
  int lanes;
  unsigned width;
  int64_t span; // the places in a whole chunk
  Divisor chunks, channels, tiles, group_size;
  // Pairs. Forward a chunk has its mean and its sum of squared deviations. Backward it has the sums
  // of gradient and gradient·normalized, and a unit has their weighted means.
  void *of_chunks = nullptr, *of_units = nullptr;

  explicit Job(const ChannelNormPlan &given) : plan(given), channels(given.channels) {
    int64_t run = plan.channels_last ? plan.channels : plan.places;
    lanes = lanes_for(plan.dtype, run, {plan.input, plan.gradient, plan.result});
    // A short plane goes to fewer threads, so that each has several loads in flight.
    width = power_of_2_for(ceil_div(run / lanes, plan.channels_last || run <= 16 ? 1 : STEPS / 2),
                           WARP);
    span = plan.channels_last ? THREADS / width * STEPS : width * STEPS * lanes;
    chunks = Divisor(ceil_div(plan.places, span));
    tiles = Divisor(ceil_div(run / lanes, width));
    group_size = Divisor(planes_in_unit(&plan));
  }

  int64_t chunks_in_all() const { return plan.samples * plan.channels * chunks.value; }

  Grid grid() const {
    int64_t blocks = plan.channels_last ? plan.samples * chunks.value * tiles.value
                                        : ceil_div(chunks_in_all(), THREADS / width);
    return {static_cast<unsigned>(std::min<int64_t>(blocks, UINT32_MAX)), {width, THREADS / width}};
  }

  // A unit's chunks are neighbours.
  template <typename V>
  __device__ Pair<V> &of_chunk(int64_t sample, int64_t channel, int64_t chunk) const {
    int64_t plane =
        plan.groups ? sample * plan.channels + channel : channel * plan.samples + sample;
    return static_cast<Pair<V> *>(of_chunks)[plane * chunks.value + chunk];
  }

  __device__ int64_t unit(int64_t sample, int64_t channel) const {
    return plan.groups ? sample * plan.groups + group_size.divide(channel) : channel;
  }

  __device__ int length(int64_t chunk) const {
    return static_cast<int>(min(span, plan.places - chunk * span));
  }
};

// Returns the quotient.
__device__ int64_t divide(int64_t dividend, const Divisor &divisor, int64_t &remainder) {
  int64_t quotient = divisor.divide(dividend);
  remainder = dividend - quotient * divisor.value;
  return quotient;
}

// A thread's `count` packs. Those of a thread with none are valid to look up, but not to read.
template <typename T, int Lanes> struct Patch {
  using V = Compute<T>;
  const Job &job;
  int64_t sample, channel, chunk, start, step;
  int count;

  __device__ explicit Patch(const Job &job_) : job(job_) {
    const ChannelNormPlan &plan = job.plan;
    int place, stride;
    if (plan.channels_last) {
      sample = divide(divide(blockIdx.x, job.tiles, channel), job.chunks, chunk);
      channel = (channel * blockDim.x + threadIdx.x) * Lanes;
      place = threadIdx.y;
      stride = blockDim.y;
      start = (sample * plan.places + chunk * job.span + place) * plan.channels + channel;
      step = stride * plan.channels;
    } else {
      int64_t plane = divide(int64_t{blockIdx.x} * blockDim.y + threadIdx.y, job.chunks, chunk);
      sample = divide(plane, job.channels, channel);
      place = threadIdx.x * Lanes;
      step = stride = blockDim.x * Lanes;
      start = plane * plan.places + chunk * job.span + place;
    }
    count = (job.length(chunk) - place + stride - 1) >> (__ffs(stride) - 1);
    if (sample >= plan.samples || channel >= plan.channels) count = sample = channel = 0;
  }

  __device__ int64_t channel_of(int lane) const {
    return job.plan.channels_last ? channel + lane : channel;
  }
  __device__ Pair<V> of_unit(const void *pairs, int lane) const {
    const V *pair = static_cast<const V *>(pairs) + 2 * job.unit(sample, channel_of(lane));
    return {pair[0], pair[1]};
  }
  __device__ V parameter(const void *vector, int lane, V absent) const {
    return vector ? static_cast<const V *>(vector)[channel_of(lane)] : absent;
  }

  template <typename Visit> __device__ void each_step(Visit visit) const {
#pragma unroll
    for (int nth = 0; nth < STEPS; nth++)
      if (nth < count) visit(nth);
  }

  __device__ void read(const void *tensor, Loaded<T, Lanes> (&packs)[STEPS]) const {
    each_step([&](int nth) {
      packs[nth] = load<Lanes>(static_cast<const T *>(tensor) + start + nth * step);
    });
  }

  // Gives each lane the sum of `term(nth, lane)` over its plane's chunk.
  template <typename Term> __device__ void sum(V (&sums)[Lanes], Term term) const {
    for (V &value : sums) value = 0;
    each_step([&](int nth) {
      for (int lane = 0; lane < Lanes; lane++) sums[lane] += term(nth, lane);
    });
    if (job.plan.channels_last) return sum_along_y<THREADS>(sums);
    V total[1] = {};
    for (V value : sums) total[0] += value;
    sum_along_x(total);
    for (V &value : sums) value = total[0];
  }

  template <typename Value> __device__ void write(Value value) const {
    each_step([&](int nth) {
      store<Lanes>(static_cast<T *>(job.plan.result) + start + nth * step,
                   [&](int lane) { return value(nth, lane); });
    });
  }
};

static_assert(NORM_MEAN == 0 && NORM_INVERSE == 1, "statistics are read as pairs");

template <typename T, int Lanes, bool Backward>
__global__ void __launch_bounds__(THREADS) sum_chunks(const __grid_constant__ Job job) {
  using V = Compute<T>;
  Patch<T, Lanes> patch(job);
  grid_dependency_wait();
  Loaded<T, Lanes> x[STEPS];
  V first[Lanes], second[Lanes];
  patch.read(job.plan.input, x);
  if constexpr (Backward) {
    Loaded<T, Lanes> gradient[STEPS];
    patch.read(job.plan.gradient, gradient);
    Pair<V> saved[Lanes];
    for (int lane = 0; lane < Lanes; lane++) saved[lane] = patch.of_unit(job.plan.statistics, lane);
    patch.sum(first, [&](int nth, int lane) { return gradient[nth][lane]; });
    patch.sum(second, [&](int nth, int lane) {
      return gradient[nth][lane] * NORMALIZED(x[nth][lane], saved[lane].first, saved[lane].second);
    });
  } else {
    patch.sum(first, [&](int nth, int lane) { return x[nth][lane]; });
    for (V &mean : first) mean /= job.length(patch.chunk);
    patch.sum(second, [&](int nth, int lane) {
      return (x[nth][lane] - first[lane]) * (x[nth][lane] - first[lane]);
    });
  }
  bool last = job.plan.channels_last;
  if (patch.count == 0 || (last ? threadIdx.y : threadIdx.x) > 0) return;
#pragma unroll
  for (int lane = 0; lane < Lanes; lane++)
    if (last || lane == 0)
      job.of_chunk<V>(patch.sample, patch.channel + lane, patch.chunk) = {first[lane],
                                                                          second[lane]};
}

// Sums what `add(sums, nth plane, chunk)` adds, over some planes' chunks.
template <typename Add> __device__ Pair<double> merge(const Job &job, int64_t planes, Add add) {
  double sums[2] = {};
  for (int64_t nth = threadIdx.x, chunk; nth < planes * static_cast<int64_t>(job.chunks.value);
       nth += blockDim.x) {
    int64_t plane = divide(nth, job.chunks, chunk);
    add(sums, plane, chunk);
  }
  sum_along_x(sums);
  return {sums[0], sums[1]};
}

// A block for each unit. Backward there is then one for each channel's parameters.
template <typename V>
__global__ void __launch_bounds__(MERGING_THREADS) merge_chunks(const __grid_constant__ Job job) {
  grid_dependency_wait();
  const ChannelNormPlan &plan = job.plan;
  int64_t unit = blockIdx.x, units = unit_count(&plan);
  if (unit >= units) {
    int64_t channel = unit - units;
    Pair<double> total = merge(job, plan.samples, [&](double *sums, int64_t sample, int64_t chunk) {
      Pair<V> pair = job.of_chunk<V>(sample, channel, chunk);
      sums[0] += pair.first;
      sums[1] += pair.second;
    });
    if (threadIdx.x > 0) return;
    static_cast<V *>(plan.bias_gradient)[channel] = total.first;
    static_cast<V *>(plan.weight_gradient)[channel] = total.second;
    return;
  }

  int64_t size = job.group_size.value, planes = plan.uses_running ? 0 : size;
  auto count = static_cast<double>(size * plan.places);
  auto pair_of = [&](int64_t plane, int64_t chunk) {
    return static_cast<const Pair<V> *>(
        job.of_chunks)[(unit * size + plane) * job.chunks.value + chunk];
  };
  if (plan.gradient) {
    int64_t first_channel = plan.groups ? unit % plan.groups * size : unit;
    Pair<double> total = merge(job, planes, [&](double *sums, int64_t plane, int64_t chunk) {
      const V *weights = static_cast<const V *>(plan.weight);
      double weight = weights ? weights[first_channel + (plan.groups ? plane : 0)] : 1;
      Pair<V> pair = pair_of(plane, chunk);
      sums[0] += weight * pair.first;
      sums[1] += weight * pair.second;
    });
    if (threadIdx.x == 0)
      static_cast<Pair<V> *>(job.of_units)[unit] = {static_cast<V>(total.first / count),
                                                    static_cast<V>(total.second / count)};
    return;
  }
  // About the first chunk's mean, whose distance from the unit's a double has digits to spare for.
  double origin = planes > 0 ? pair_of(0, 0).first : 0;
  Pair<double> total = merge(job, planes, [&](double *sums, int64_t plane, int64_t chunk) {
    Pair<V> pair = pair_of(plane, chunk);
    double shift = pair.first - origin, shifts = shift * job.length(chunk);
    sums[0] += shifts;
    sums[1] += pair.second + shifts * shift;
  });
  double shift = total.first / count;
  if (threadIdx.x == 0)
    set_statistics(&plan, unit, origin + shift, total.second - total.first * shift);
}

template <typename T, int Lanes, bool Backward>
__global__ void __launch_bounds__(THREADS) write_chunks(const __grid_constant__ Job job) {
  using V = Compute<T>;
  Patch<T, Lanes> patch(job);
  grid_dependency_wait();
  Loaded<T, Lanes> x[STEPS], gradient[STEPS];
  patch.read(job.plan.input, x);
  if (Backward) patch.read(job.plan.gradient, gradient);
  Pair<V> saved[Lanes], means[Lanes];
  V weight[Lanes], bias[Lanes];
  for (int lane = 0; lane < Lanes; lane++) {
    saved[lane] = patch.of_unit(job.plan.statistics, lane);
    weight[lane] = patch.parameter(job.plan.weight, lane, 1);
    if (Backward)
      means[lane] = patch.of_unit(job.of_units, lane);
    else
      bias[lane] = patch.parameter(job.plan.bias, lane, 0);
  }
  patch.write([&](int nth, int lane) {
    V normalized = NORMALIZED(x[nth][lane], saved[lane].first, saved[lane].second);
    if constexpr (Backward)
      return NORM_GRADIENT(gradient[nth][lane] * weight[lane], normalized, saved[lane].second,
                           means[lane].first, means[lane].second);
    else
      return normalized * weight[lane] + bias[lane];
  });
}

size_t pair_size(const ChannelNormPlan &plan) { return 2 * compute_size(plan.dtype); }

} // namespace

size_t channel_norm_scratch_bytes(const ChannelNormPlan *plan) {
  if (plan->uses_running && !plan->gradient) return 0;
  return (unit_count(plan) + Job(*plan).chunks_in_all()) * pair_size(*plan);
}

cudaError_t launch_channel_norm(const ChannelNormPlan *plan, void *scratch, cudaStream_t stream) {
  Job job(*plan);
  if (scratch) {
    job.of_units = scratch;
    job.of_chunks = static_cast<char *>(scratch) + unit_count(plan) * pair_size(*plan);
  }
  bool backward = plan->gradient;
  Grid merging = {static_cast<unsigned>(unit_count(plan) + (backward ? plan->channels : 0)),
                  warps_for(ceil_div(planes_in_unit(plan) * job.chunks.value, 2), MERGING_THREADS)};
  return with_lanes<4>(plan->dtype, job.lanes, [&](auto tag, auto lanes) {
    using T = typename decltype(tag)::Type;
    auto sum = backward ? sum_chunks<T, lanes, true> : sum_chunks<T, lanes, false>;
    auto write = backward ? write_chunks<T, lanes, true> : write_chunks<T, lanes, false>;
    cudaError_t error = scratch ? launch_dependent(sum, job.grid(), stream, job) : cudaSuccess;
    if (error == cudaSuccess)
      error = launch_dependent(merge_chunks<Compute<T>>, merging, stream, job);
    return error == cudaSuccess ? without_retry(launch_dependent(write, job.grid(), stream, job))
                                : error;
  });
}
