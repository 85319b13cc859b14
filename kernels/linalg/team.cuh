// A team is the blocks that share a tall panel, each with some rows in its registers. They are all
// resident, and exchange a message for each column.
#pragma once

#include <cmath>

#include "kernels/linalg/matrix.cuh"
#include "kernels/matmul/sm90.cuh"

constexpr int LARGEST_CLUSTER = 8, CLUSTER_SHARE = 128; // the fewest rows for each block

// The grid is teams × blocks. No block gets two steps ahead of another, so two sets of messages are
// enough.
struct Team {
  int blocks, threads;
  bool is_cluster; // whose messages go straight to shared memory; else through `mail`
  int64_t first_matrix;
  uint64_t *mail;
};

// It lies in shared memory, before room for the messages.
template <typename Message> class alignas(16) Exchange {
  static constexpr int WORDS = sizeof(Message) / 4, PACKS = sizeof(Message) / 16;
  static_assert(PACKS <= WARP && alignof(Message) == 16);

  __device__ Message *messages() { return reinterpret_cast<Message *>(this + 1); }

#if SM90_CODE
  Barrier arrivals[2];

  __device__ Message *through_cluster(const Team &team, int step, const Message &own) {
    Message *set = messages() + step % 2 * team.blocks;
    Barrier &barrier = arrivals[step % 2];
    if (threadIdx.x < PACKS) {
      float4 pack = reinterpret_cast<const float4 *>(&own)[threadIdx.x];
#pragma unroll
      for (int block = 0; block < LARGEST_CLUSTER; block++)
        if (block < team.blocks)
          send_to(block, reinterpret_cast<float4 *>(set + blockIdx.y)[threadIdx.x], pack, barrier);
      if (threadIdx.x == 0) barrier.arrive_expecting(team.blocks * int(sizeof(Message)));
    }
    __syncwarp();
    barrier.wait(step / 2 % 2);
    return set;
  }
#endif

  // Each word carries its step, so that a message needs no fence.
  __device__ Message *through_mail(const Team &team, int step, const Message &own) {
    constexpr int AT_ONCE = 4;
    int total = team.blocks * WORDS;
    volatile uint64_t *set = team.mail + (2 * blockIdx.x + step % 2) * total;
    uint64_t tag = uint64_t(step + 1) << 32;
    for (int i = threadIdx.x; threadIdx.x < WARP && i < WORDS; i += WARP)
      set[blockIdx.y * WORDS + i] = tag | reinterpret_cast<const uint32_t *>(&own)[i];
#pragma unroll 1
    for (int first = threadIdx.x; first < total; first += AT_ONCE * blockDim.x) {
      for (bool whole = false; !whole;) {
        uint64_t words[AT_ONCE];
        whole = true;
#pragma unroll
        for (int i = 0, at = first; i < AT_ONCE; i++, at += blockDim.x)
          words[i] = at < total ? set[at] : tag;
#pragma unroll
        for (int i = 0, at = first; i < AT_ONCE; i++, at += blockDim.x) {
          whole &= words[i] >> 32 == tag >> 32;
          if (at < total) reinterpret_cast<uint32_t *>(messages())[at] = uint32_t(words[i]);
        }
      }
    }
    __syncthreads();
    return messages();
  }

public:
  __device__ void open([[maybe_unused]] const Team &team) {
#if SM90_CODE
    if (!team.is_cluster) return;
    if (threadIdx.x < 2) arrivals[threadIdx.x].initialize(1);
    synchronize_cluster();
#endif
  }

  // Gives all the blocks' messages, in order. All threads call it, with a barrier between two
  // calls. Only the first warp reads `own`, which is in shared memory.
  __device__ Message *share(const Team &team, int step, const Message &own) {
#if SM90_CODE
    if (team.is_cluster) return through_cluster(team, step, own);
#endif
    return through_mail(team, step, own);
  }
};

// What a kernel asks of a block.
struct TeamNeeds {
  int most_threads, warp_bytes, message_bytes;

  int exchange_bytes(int blocks) const {
    return blocks == 1 ? 0 : 16 + std::max(blocks, 2 * LARGEST_CLUSTER) * message_bytes;
  }
};

// A thread for each row, if the GPU has that many. A step takes longer the more warps a block has,
// and the more messages there are.
inline Team plan_team(TeamNeeds needs, int64_t batch, int64_t rows, const LinalgGpu &gpu) {
  int available = std::min(gpu.cooperates ? gpu.multiprocessors : 1,
                           gpu.shared_bytes / 3 / needs.message_bytes);
  int most = std::min(needs.most_threads, (gpu.shared_bytes - needs.exchange_bytes(available)) /
                                              needs.warp_bytes * WARP);
  int64_t fewest = ceil_div(rows, most), best = fewest > 1 ? int64_t(std::sqrt(rows / WARP)) : 1;
  if (gpu.has_clusters && rows > 3 * CLUSTER_SHARE && fewest <= LARGEST_CLUSTER)
    best = std::min<int64_t>(ceil_div(rows, CLUSTER_SHARE), LARGEST_CLUSTER);
  int blocks =
      int(std::min<int64_t>(std::max(fewest, std::min(best, available / batch)), available));
  return {blocks, int(std::min<int64_t>(ceil_div(rows, int64_t(blocks) * WARP) * WARP, most)),
          gpu.has_clusters && blocks > 1 && blocks <= LARGEST_CLUSTER};
}

inline size_t team_scratch_bytes(const Team &team, TeamNeeds needs, const LinalgGpu &gpu) {
  if (team.blocks == 1 || team.is_cluster) return 0;
  return size_t(gpu.multiprocessors) * 2 * (needs.message_bytes / 4) * sizeof(uint64_t);
}

// The kernel's shared memory has a part for each warp, and then the Exchange.
template <typename Plan>
cudaError_t launch_teams(void (*kernel)(Plan, Team), Plan plan, Team team, TeamNeeds needs,
                         const LinalgQueue &queue) {
  Grid grid = {dim3(plan.batch, team.blocks), unsigned(team.threads),
               size_t(team.threads / WARP * needs.warp_bytes + needs.exchange_bytes(team.blocks))};
  if (team.is_cluster) grid.cluster = dim3(1, team.blocks);
  if (team.is_cluster || team.blocks == 1)
    return launch_with_shared(kernel, grid, queue, plan, team);

  const void *function = reinterpret_cast<const void *>(kernel);
  team.mail = static_cast<uint64_t *>(queue.scratch);
  cudaLaunchAttribute together = {cudaLaunchAttributeCooperative};
  together.val.cooperative = 1;
  clear_padding(plan), clear_padding(team);
  void *arguments[] = {&plan, &team};
  cudaError_t error = allow_shared(function, grid.shared_bytes, queue.gpu.shared_bytes);
  for (int64_t most = queue.gpu.multiprocessors / team.blocks;
       !error && team.first_matrix < plan.batch; team.first_matrix += most) {
    grid.blocks.x = std::min(most, plan.batch - team.first_matrix);
    cudaLaunchConfig_t shape = {grid.blocks,  grid.threads, grid.shared_bytes,
                                queue.stream, &together,    1};
    error = cudaMemsetAsync(team.mail, 0, team_scratch_bytes(team, needs, queue.gpu), queue.stream);
    if (!error) error = cudaLaunchKernelExC(&shape, function, arguments);
  }
  return error;
}
