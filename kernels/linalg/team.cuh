// A team is the blocks that share a tall panel, each with some rows in its registers. They are all
// resident, and exchange a message for each column through global memory.
#pragma once

#include <cmath>

#include "kernels/linalg/matrix.cuh"

// The grid is teams × blocks.
struct Team {
  int blocks, threads;
  int64_t first_matrix;
  uint64_t *mail;

  // A slot for each block and a spare. No block gets two steps ahead, so two sets are enough.
  template <typename T> __host__ __device__ int mail_words() const {
    return 2 * (blocks + 1) * WARP * int(sizeof(T) / 4);
  }

  // Each word carries its step, so that a message needs no fence. A whole warp calls these.
  template <typename T> __device__ void post(int step, int slot, T value, unsigned note = 0) const {
    uint32_t parts[sizeof(T) / 4];
    memcpy(parts, &value, sizeof value);
#pragma unroll
    for (int i = 0; i < int(sizeof(T) / 4); i++)
      words<T>(step, slot)[i * WARP] = uint64_t(note << STEP_BITS | (step + 1)) << 32 | parts[i];
  }

  template <typename T> __device__ T receive(int step, int slot, unsigned *note = nullptr) const {
    uint32_t parts[sizeof(T) / 4], tag = 0;
    for (bool whole = false; !whole;) {
      whole = true;
#pragma unroll
      for (int i = 0; i < int(sizeof(T) / 4); i++) {
        uint64_t word = words<T>(step, slot)[i * WARP];
        parts[i] = uint32_t(word), tag = uint32_t(word >> 32);
        whole &= tag % (1 << STEP_BITS) == step + 1;
      }
    }
    if (note) *note = tag >> STEP_BITS;
    T value;
    memcpy(&value, parts, sizeof value);
    return value;
  }

private:
  static constexpr int STEP_BITS = 6;

  template <typename T> __device__ volatile uint64_t *words(int step, int slot) const {
    return mail + blockIdx.x * mail_words<T>() +
           (step % 2 * (blocks + 1) + slot) * WARP * int(sizeof(T) / 4) + own_lane();
  }
};

// A thread for each row, if the GPU has that many. A team does best with a warp for each message.
inline Team plan_team(Dtype dtype, int64_t batch, int64_t rows, const LinalgGpu &gpu) {
  int most = dtype == DTYPE_FLOAT32 ? MOST_THREADS<float> : MOST_THREADS<double>;
  int64_t available = gpu.cooperates ? gpu.multiprocessors : 1, blocks = ceil_div(rows, most);
  if (blocks > 1)
    blocks = std::max(blocks, std::min(int64_t(std::sqrt(rows / WARP)), available / batch));
  blocks = std::min(blocks, available);
  return {int(blocks), int(std::min<int64_t>(ceil_div(rows, blocks * WARP) * WARP, most))};
}

inline size_t team_scratch_bytes(const Team &team, const LinalgGpu &gpu) {
  if (team.blocks == 1) return 0;
  return gpu.multiprocessors / team.blocks * sizeof(uint64_t) * team.mail_words<double>();
}

template <typename Plan>
cudaError_t launch_teams(void (*kernel)(Plan, Team), Plan plan, Team team,
                         const LinalgQueue &queue) {
  if (team.blocks == 1)
    return launch_dependent(kernel, {unsigned(plan.batch), unsigned(team.threads)}, queue.stream,
                            plan, team);
  team.mail = static_cast<uint64_t *>(queue.scratch);
  cudaLaunchAttribute together = {cudaLaunchAttributeCooperative};
  together.val.cooperative = 1;
  clear_padding(plan);
  void *arguments[] = {&plan, &team};
  cudaError_t error = cudaSuccess;
  for (int64_t most = queue.gpu.multiprocessors / team.blocks;
       !error && team.first_matrix < plan.batch; team.first_matrix += most) {
    dim3 blocks(std::min(most, plan.batch - team.first_matrix), team.blocks);
    cudaLaunchConfig_t shape = {blocks, unsigned(team.threads), 0, queue.stream, &together, 1};
    error = cudaMemsetAsync(team.mail, 0, team_scratch_bytes(team, queue.gpu), queue.stream);
    if (!error)
      error = cudaLaunchKernelExC(&shape, reinterpret_cast<const void *>(kernel), arguments);
  }
  return error;
}
