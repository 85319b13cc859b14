// Copies rows of 16-bit elements to addresses that are multiples of 16 bytes.
#include "kernels/matmul/operand.cuh"
#include "kernels/matmul/surroundings.cuh"

constexpr int THREADS = 128, EACH = 4, SPAN = 8; // vectors for each thread, and elements in one

// The grid's x counts rows.
static __global__ void __launch_bounds__(THREADS)
    realign_rows(uint16_t *to, int64_t to_leading, const uint16_t *from, int64_t from_leading,
                 int length) {
  to += blockIdx.x * to_leading, from += blockIdx.x * from_leading;
  int skip = reinterpret_cast<uintptr_t>(from) % 16;
  auto start = [](int i) {
    return static_cast<int>(((blockIdx.y * EACH + i) * THREADS + threadIdx.x) * SPAN);
  };
  // Vectors must not reach past either end of the row.
  auto is_inner = [&](int i) { return start(i) > 0 && start(i) + 2 * SPAN <= length; };
  Surroundings<uint16_t> around[EACH];
  grid_dependency_wait();
#pragma unroll
  for (int i = 0; i < EACH; i++)
    read_vectors(around[i].vectors, from + start(i) - skip / 2, is_inner(i));
#pragma unroll
  for (int i = 0; i < EACH; i++) {
    Entries<uint16_t> entries = around[i].shifted(skip);
    if (start(i) >= length) return;
    if (!is_inner(i))
#pragma unroll
      for (int j = 0; j < SPAN; j++)
        entries.values[j] = start(i) + j < length ? from[start(i) + j] : 0;
    *reinterpret_cast<uint4 *>(to + start(i)) = entries.vectors[0];
  }
}

cudaError_t matmul_realign(const Matrix *to, const Matrix *from, int64_t rows, int64_t length,
                           cudaStream_t stream) {
  dim3 blocks(rows, ceil_div(length, THREADS * EACH * SPAN));
  return launch_dependent(realign_rows, {blocks, THREADS}, stream,
                          static_cast<uint16_t *>(to->data), to->leading,
                          static_cast<const uint16_t *>(from->data), from->leading, length);
}
