// Batch normalization in one launch that reads its operands once. A cluster takes one channel, and
// keeps what fits of it in shared memory while it sums. The rest was read last, and may be in L2.
#include "kernels/common/walk.cuh"
#include "kernels/matmul/operand.cuh"
#include "kernels/matmul/sm90.cuh"
#include "kernels/nn/batch_norm.cuh"
#include "kernels/nn/launchers.h"

namespace {

constexpr int USUAL_THREADS = 256, MOST_THREADS = 1024, LARGEST_CLUSTER = 8;
// For each thread. What that leaves of the 256 KiB is L1, which holds the loads in flight.
constexpr int KEPT_BYTES = 176;

// A thread takes a pack in each of `steps`, and keeps those of the first `kept`.
struct Job {
  ChannelNormPlan plan;
  int lanes, packs, steps, kept;
  unsigned threads, blocks;
  Divisor plane; // in packs

  explicit Job(const ChannelNormPlan &given) : plan(given) {
    lanes = lanes_for(
        plan.dtype, plan.places,
        {plan.input, plan.gradient, plan.result, plan.addend, plan.rectified, plan.gradient_used});
    if (lanes == 4 && dtype_size(plan.dtype) == 2 && plan.places % 8 == 0 && plan.places > 8)
      lanes = 8;
    plane = Divisor(plan.places / lanes);
    packs = static_cast<int>(plan.samples * plane.value);
    int most_kept = KEPT_BYTES / step_bytes();
    // Enough threads to keep the channel, and to fill the GPU.
    int64_t wanted = std::max(ceil_div(packs, most_kept),
                              std::min(ceil_div(packs, 4), (1 << 17) / plan.channels));
    // Several blocks on an SM hide each other's waiting, which is worth more than keeping it all.
    blocks = power_of_2_for(ceil_div(wanted, USUAL_THREADS), LARGEST_CLUSTER);
    threads = warps_for(ceil_div(wanted, blocks), MOST_THREADS);
    if (threads > USUAL_THREADS) threads = power_of_2_for(threads / 2, MOST_THREADS);
    steps = static_cast<int>(ceil_div(packs, blocks * threads));
    kept = plan.uses_running && !plan.gradient ? 0 : std::min(steps, most_kept);
  }

  int step_bytes() const { return lanes * dtype_size(plan.dtype) * (plan.gradient ? 2 : 1); }
};

#if SM90_CODE
// Sums over the cluster, in a fixed order. Its blocks have arrived at its barrier once already.
__device__ void sum_in_cluster(double (&sums)[2], unsigned rank, unsigned blocks) {
  __shared__ __align__(16) double board[LARGEST_CLUSTER][2];
  sum_along_x(sums);
  if (blocks == 1) return;
  asm volatile("barrier.cluster.wait;" ::: "memory"); // so all of them have started
  if (threadIdx.x < blocks)
    asm volatile(
        "st.shared::cluster.v2.f64 [%0], {%1, %2};" ::"r"(twin_address(threadIdx.x, board[rank])),
        "d"(sums[0]), "d"(sums[1])
        : "memory");
  synchronize_cluster();
  sums[0] = sums[1] = 0;
  for (unsigned i = 0; i < blocks; i++) sums[0] += board[i][0], sums[1] += board[i][1];
}

// One thread's part of a channel.
template <typename T, int Lanes> struct Share {
  using Values = Loaded<T, Lanes>;
  const Job &job;
  const ChannelNormPlan &plan = job.plan;
  unsigned rank = blockIdx.x % job.blocks, channel = blockIdx.x / job.blocks;
  int first = rank * blockDim.x + threadIdx.x, stride = job.blocks * blockDim.x;
  int count = (job.packs - first + stride - 1) / stride;

  __device__ bool leads() const { return first == 0; }
  __device__ double elements() const { return static_cast<double>(job.packs) * Lanes; }

  __device__ float parameter(const void *vector, float absent) const {
    return vector ? static_cast<const float *>(vector)[channel] : absent;
  }

  __device__ unsigned offset(int step) const {
    unsigned pack = first + step * stride, length = job.plane.value;
    unsigned sample = __umul64hi(job.plane.reciprocal, pack);
    return pack + (sample * (static_cast<unsigned>(plan.channels) - 1) + channel) * length;
  }

  __device__ Values read(const void *tensor, int step) const {
    return static_cast<const Values *>(tensor)[offset(step)];
  }

  template <typename Value> __device__ void write(void *tensor, int step, Value value) const {
    store<Lanes>(reinterpret_cast<T *>(static_cast<Values *>(tensor) + offset(step)), value);
  }

  __device__ Values &kept(int operand, int step) const {
    extern __shared__ __align__(16) unsigned char kept_memory[];
    return reinterpret_cast<Values *>(
        kept_memory)[(operand * job.kept + step) * blockDim.x + threadIdx.x];
  }

  // With as many bytes in flight as the registers allow. A second sweep goes backwards.
  template <typename Fetch, typename Use>
  __device__ void sweep(bool backwards, Fetch fetch, Use use) const {
    constexpr int bytes = sizeof(decltype(fetch(0)));
    ::sweep<bytes <= 16 ? 8 : 128 / bytes>(count, backwards, fetch, use);
  }

  __device__ void measure(double &mean, double &squares) const {
    // A pack's sums are about its own first element, and the others about the channel's, whose
    // distance from the mean a double has digits to spare for.
    double origin = convert<float>(static_cast<const T *>(plan.input)[channel * plan.places]);
    double sums[2] = {};
    sweep(
        false, [&](int step) { return read(plan.input, step); },
        [&](int step, const Values &x) {
          if (step < job.kept) kept(0, step) = x;
          float sum = 0, sum_of_squares = 0;
          for (int lane = 1; lane < Lanes; lane++)
            sum += x[lane] - x[0], sum_of_squares += (x[lane] - x[0]) * (x[lane] - x[0]);
          double shift = x[0] - origin, shifts = shift * Lanes + sum;
          sums[0] += shifts;
          sums[1] += shift * (shifts + sum) + sum_of_squares;
        });
    sum_in_cluster(sums, rank, job.blocks);
    double shift = sums[0] / elements();
    mean = origin + shift;
    squares = sums[1] - sums[0] * shift;
  }

  __device__ void forward() const {
    float weight = parameter(plan.weight, 1), bias = parameter(plan.bias, 0);
    double exact_mean = 0, squares = 0;
    if (!plan.uses_running) measure(exact_mean, squares);
    if (leads()) set_float_statistics(&plan, channel, exact_mean, squares);
    float mean = plan.uses_running ? parameter(plan.running_mean, 0) : exact_mean;
    float inverse = inverse_deviation(&plan, plan.uses_running ? parameter(plan.running_variance, 0)
                                                               : squares / elements());
    struct Operands {
      Values x, addend;
    };
    auto fetch = [&](int step) {
      Operands in;
      in.x = step < job.kept ? kept(0, step) : read(plan.input, step);
      if (plan.addend) in.addend = read(plan.addend, step);
      return in;
    };
    sweep(true, fetch, [&](int step, const Operands &in) {
      write(plan.result, step, [&](int lane) {
        return with_folded_work<T>(plan, NORMALIZED(in.x[lane], mean, inverse) * weight + bias,
                                   in.addend[lane]);
      });
    });
  }

  __device__ void backward() const {
    const float *saved = static_cast<const float *>(plan.statistics) + channel * NORM_STATISTICS;
    float mean = saved[NORM_MEAN], inverse = saved[NORM_INVERSE],
          weight = parameter(plan.weight, 1);
    auto *used = static_cast<Values *>(plan.gradient_used);
    double sums[2] = {};
    sweep(
        false,
        [&](int step) {
          return Gradients<T, Lanes>(plan, [&](const void *tensor) { return read(tensor, step); });
        },
        [&](int step, const Gradients<T, Lanes> &in) {
          Values g = in.used(plan);
          if (step < job.kept) kept(0, step) = in.x, kept(1, step) = g;
          if (used && (step >= job.kept || plan.shows_gradient_used)) used[offset(step)] = g;
          float sum = 0, products = 0;
          for (int lane = 0; lane < Lanes; lane++)
            sum += g[lane], products += g[lane] * NORMALIZED(in.x[lane], mean, inverse);
          sums[0] += sum, sums[1] += products;
        });
    sum_in_cluster(sums, rank, job.blocks);
    if (leads()) {
      static_cast<float *>(plan.bias_gradient)[channel] = sums[0];
      static_cast<float *>(plan.weight_gradient)[channel] = sums[1];
    }
    double share = weight / elements();
    float mean_slope = plan.uses_running ? 0 : sums[0] * share,
          mean_product = plan.uses_running ? 0 : sums[1] * share;
    struct Operands {
      Values x, gradient;
    };
    auto fetch = [&](int step) {
      return step < job.kept
                 ? Operands{kept(0, step), kept(1, step)}
                 : Operands{read(plan.input, step), read(used ? used : plan.gradient, step)};
    };
    sweep(true, fetch, [&](int step, const Operands &in) {
      write(plan.result, step, [&](int lane) {
        return NORM_GRADIENT(in.gradient[lane] * weight, NORMALIZED(in.x[lane], mean, inverse),
                             inverse, mean_slope, mean_product);
      });
    });
  }
};
#endif

template <typename T, int Lanes, bool Backward>
__global__ void __launch_bounds__(MOST_THREADS) batch_norm(const __grid_constant__ Job job) {
#if SM90_CODE
  if (job.blocks > 1 && job.kept > 0) asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
  Share<T, Lanes> share = {job};
  grid_dependency_wait();
  if constexpr (Backward)
    share.backward();
  else
    share.forward();
#endif
}

template <auto kernel> cudaError_t start(const Job &job, int ordinal, cudaStream_t stream) {
  TRY_CUDA(allow_shared_bytes<kernel>(ordinal, MOST_THREADS * KEPT_BYTES));
  Grid grid = {static_cast<unsigned>(job.plan.channels * job.blocks), job.threads,
               size_t{job.threads} * job.kept * job.step_bytes(), job.blocks};
  return launch_dependent(kernel, grid, stream, job);
}

} // namespace

bool batch_norm_suits_clusters(const ChannelNormPlan *plan) {
  if (plan->groups || plan->channels_last || plan->dtype == DTYPE_FLOAT64 || plan->places < 8 ||
      plan->samples * plan->channels * plan->places > 1 << 30)
    return false;
  return plan->channels >= 16 || plan->samples * plan->places <= 1 << 17; // or SMs would be idle
}

cudaError_t launch_batch_norm(const ChannelNormPlan *plan, int ordinal, cudaStream_t stream) {
  Job job(*plan);
  return with_lanes<8>(plan->dtype, job.lanes, [&](auto tag, auto lanes) {
    using T = typename decltype(tag)::Type;
    if constexpr (std::is_same_v<T, double>)
      return cudaErrorNotSupported;
    else
      return plan->gradient ? start<batch_norm<T, lanes, true>>(job, ordinal, stream)
                            : start<batch_norm<T, lanes, false>>(job, ordinal, stream);
  });
}
