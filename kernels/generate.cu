// The kernels that fill tensors with random numbers (Philox) or a sequence.
#include "kernels/common/element.cuh"
#include "kernels/common/walk.cuh"
#include "kernels/elementwise.h"
#include "kernels/sample.cuh"

namespace {

// A thread makes the samples of `each` blocks of random bits.
template <SampleKind Kind, Distribution Chosen, bool HasChances>
__global__ void __launch_bounds__(WALK_THREADS) generate(GeneratePlan plan, int each) {
  constexpr int lanes = SAMPLE_LANES<Kind>;
  grid_dependency_wait();
  // The compiler now leaves out the other distributions, and lifts what it can from the loop.
  plan.distribution = Chosen;
  plan.generator = plan_generator(&plan);
  plan.at_replay = nullptr;
  if (!HasChances) plan.chances = nullptr;

  auto fill = [&](auto tag) {
    using T = typename decltype(tag)::Type;
    bool aligned = reinterpret_cast<uintptr_t>(plan.data) % sizeof(Pack<T, lanes>) == 0;
    int64_t block = walk_item(each);
#pragma unroll 1
    for (int left = each; left > 0 && block * lanes < plan.count; left--, block += WALK_THREADS) {
      Sample<Kind> samples[lanes];
      sample_block<Kind>(plan, block, samples);

      Pack<T, lanes> pack;
#pragma unroll
      for (int lane = 0; lane < lanes; lane++) pack.lane[lane] = convert<T>(samples[lane]);
      T *out = static_cast<T *>(plan.data) + block * lanes;
      if (aligned && (block + 1) * lanes <= plan.count) {
        *reinterpret_cast<Pack<T, lanes> *>(out) = pack;
        continue;
      }
#pragma unroll
      for (int lane = 0; lane < lanes; lane++)
        if (block * lanes + lane < plan.count) out[lane] = pack.lane[lane];
    }
  };
  constexpr bool is_whole = Chosen == GENERATE_BERNOULLI || Chosen == GENERATE_GEOMETRIC;
  if constexpr (is_whole || Kind == SAMPLE_INTEGERS)
    with_dtype(plan.dtype, fill);
  else if constexpr (Kind == SAMPLE_DOUBLES && Chosen >= GENERATE_UNIFORM)
    fill(Tag<double>{});
  else
    with_float_dtype(plan.dtype, fill);
}

template <Distribution Chosen> auto kernel_for(SampleKind kind, bool has_chances) {
  if constexpr (Chosen == GENERATE_BERNOULLI)
    return has_chances ? generate<SAMPLE_FLOATS, Chosen, true>
                       : generate<SAMPLE_FLOATS, Chosen, false>;
  else if constexpr (Chosen == GENERATE_INTEGER)
    return generate<SAMPLE_INTEGERS, Chosen, false>;
  else {
    constexpr SampleKind other = Chosen == GENERATE_SEQUENCE ? SAMPLE_INTEGERS
                                 : Chosen < GENERATE_UNIFORM ? SAMPLE_DOUBLES
                                                             : SAMPLE_FLOATS;
    return kind == SAMPLE_DOUBLES ? generate<SAMPLE_DOUBLES, Chosen, false>
                                  : generate<other, Chosen, false>;
  }
}

template <int Candidate = 0> auto find_kernel(const GeneratePlan &plan, SampleKind kind) {
  auto kernel = kernel_for<static_cast<Distribution>(Candidate)>(kind, plan.chances);
  if constexpr (Candidate < GENERATE_INTEGER)
    return plan.distribution == Candidate ? kernel : find_kernel<Candidate + 1>(plan, kind);
  else
    return kernel;
}

} // namespace

cudaError_t launch_generate(const GeneratePlan *plan, cudaStream_t stream) {
  constexpr int64_t FEWEST_THREADS = 1 << 19, MOST_EACH = 8;
  SampleKind kind = sample_kind(plan);
  // A thread's four samples would be two stores, of half a sector each.
  if (kind == SAMPLE_FLOATS && dtype_size(plan->dtype) == 8 && !plan->chances) {
    StridedGeneratePlan strided = {*plan, {1, plan->count, {plan->count}, {{1}, {1}}}};
    if (can_generate_strided(&strided)) return launch_generate_strided(&strided, stream);
  }
  int64_t blocks = ceil_div(plan->count, kind == SAMPLE_FLOATS ? 4 : 2);
  auto each = static_cast<int>(std::clamp<int64_t>(blocks / FEWEST_THREADS, 1, MOST_EACH));
  return launch_dependent(find_kernel(*plan, kind), walk_grid(blocks, each), stream, *plan, each);
}
