// Choosing attention's kernels and their grids.
#include <algorithm>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "kernels/attention/problem.cuh"

constexpr int LARGEST_SIZE = 128, MOST_SPLITS = 128, KEYS_FOR_A_SPLIT = 128;
constexpr int TILES_IN_A_SECTION = 768;

static int padded_size(const AttentionPlan &plan) {
  return std::max(plan.key_size, plan.value_size) <= 64 ? 64 : LARGEST_SIZE;
}

template <int Size> static Kernels kernels_of(Dtype dtype) {
  return dtype == DTYPE_FLOAT32   ? attention_kernels<float, Size>()
         : dtype == DTYPE_FLOAT16 ? attention_kernels<half, Size>()
                                  : attention_kernels<nv_bfloat16, Size>();
}

static Kernels kernels_for(const AttentionPlan &plan) {
  return padded_size(plan) == 64 ? kernels_of<64>(plan.dtype)
                                 : kernels_of<LARGEST_SIZE>(plan.dtype);
}

// Whether the code that the device runs has the kernel's body, and the device its shared memory.
static bool enable(Kernel kernel, int ordinal) {
  const void *function = reinterpret_cast<const void *>(kernel.function);
  cudaFuncAttributes attributes;
  int most = 0;
  return cudaFuncGetAttributes(&attributes, function) == cudaSuccess &&
         attributes.ptxVersion >= 80 &&
         cudaDeviceGetAttribute(&most, cudaDevAttrMaxSharedMemoryPerBlockOptin, ordinal) ==
             cudaSuccess &&
         kernel.shared_bytes <= most &&
         cudaFuncSetAttribute(function, cudaFuncAttributeMaxDynamicSharedMemorySize,
                              kernel.shared_bytes) == cudaSuccess;
}

bool attention_has_kernel(const AttentionPlan *plan, AttentionGpu gpu) {
  int64_t longest = std::max(plan->queries, plan->keys);
  double rows = double(plan->batch) * double(plan->heads) * double(longest);
  bool fits = plan->dtype != DTYPE_FLOAT64 && plan->scale >= 0x1p-60 && plan->scale <= 0x1p60 &&
              std::max(plan->key_size, plan->value_size) <= LARGEST_SIZE && longest < 1 << 29 &&
              rows / BLOCK_ROWS + double(plan->batch * plan->heads) < 0x1p30;
  if (!fits) return false;

  static std::atomic<uint64_t> enabled_devices[DTYPE_COUNT][2][2];
  auto &enabled = enabled_devices[plan->dtype][padded_size(*plan) == 64][plan->backward];
  uint64_t device = gpu.ordinal < 64 ? uint64_t{1} << gpu.ordinal : 0;
  if (enabled & device) return true;
  Kernels kernels = kernels_for(*plan);
  bool works = plan->backward ? enable(kernels.query_gradient, gpu.ordinal) &&
                                    enable(kernels.key_gradient, gpu.ordinal)
                              : enable(kernels.forward, gpu.ordinal);
  if (works) enabled |= device;
  return works;
}

// With one query, the heads that share a key head become its queries, and so read its keys once.
static void fold_group(AttentionPlan &plan) {
  int64_t group = plan.heads / plan.key_heads;
  for (Heads *heads : {&plan.q, &plan.out}) {
    heads->row_stride = heads->head_stride;
    heads->head_stride *= group;
  }
  plan.mask.query_stride = plan.mask.head_stride;
  plan.mask.head_stride *= group;
  plan.queries = group;
  plan.heads = plan.key_heads;
  plan.causal = false;
}

static Problem problem_of(const AttentionPlan &plan, AttentionGpu gpu) {
  Problem p = {plan};
  if (plan.queries == 1 && !plan.backward) fold_group(p);
  p.score_scale = float(plan.scale);
  p.factor = float(M_LOG2E * (plan.mask.is_added ? 1 : plan.scale));
  p.group = int(p.heads / p.key_heads);
  int64_t blocks = p.batch * p.heads * ceil_div(p.queries, BLOCK_ROWS);
  int64_t room = (padded_size(plan) == 64 ? 3 : 2) * gpu.multiprocessors / blocks;
  p.splits = int(std::clamp<int64_t>(std::min(room, p.keys / KEYS_FOR_A_SPLIT), 1, MOST_SPLITS));
  if (plan.backward) p.splits = 1;
  return p;
}

size_t attention_scratch_bytes(const AttentionPlan *plan, AttentionGpu gpu) {
  size_t queries = plan->batch * plan->heads * plan->queries;
  if (plan->backward) return queries * sizeof(QueryTerms);
  int splits = problem_of(*plan, gpu).splits;
  size_t partial = padded_size(*plan) == 64 ? sizeof(Partial<64>) : sizeof(Partial<LARGEST_SIZE>);
  return splits == 1 ? 0 : queries * splits * partial;
}

static cudaError_t launch_tiles(Kernel kernel, Problem p, int64_t heads, int64_t rows,
                                cudaStream_t stream) {
  p.tiles = int(ceil_div(rows, BLOCK_ROWS));
  p.all_heads = int(p.batch * heads);
  int64_t sections = ceil_div(p.all_heads, ceil_div(TILES_IN_A_SECTION, p.tiles));
  p.section = int(ceil_div(p.all_heads, sections));
  Grid grid = {dim3(p.tiles * p.all_heads, p.splits), THREADS, size_t(kernel.shared_bytes)};
  return launch_dependent(kernel.function, grid, stream, p);
}

cudaError_t launch_attention(const AttentionPlan *plan, AttentionGpu gpu, void *scratch,
                             cudaStream_t stream) {
  Kernels kernels = kernels_for(*plan);
  Problem p = problem_of(*plan, gpu);
  p.scratch = scratch;
  Kernel first = p.backward ? kernels.query_gradient : kernels.forward;
  cudaError_t error = launch_tiles(first, p, p.heads, p.queries, stream);
  if (error != cudaSuccess) return error;
  if (p.backward) return launch_tiles(kernels.key_gradient, p, p.key_heads, p.keys, stream);
  if (p.splits == 1) return cudaSuccess;
  return launch_dependent(kernels.combine, {dim3(p.batch * p.heads * p.queries), THREADS}, stream,
                          p);
}
