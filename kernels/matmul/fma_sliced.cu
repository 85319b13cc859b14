// Small and thin float32 products. Each kernel has a file, so that a first product loads little.
#include "kernels/matmul/fma.cuh"

struct Sliced : FmaShape<float, 16, 32, 128, 16, 32> {
  static constexpr int stages = 4, blocks_per_sm = 2;
};

cudaError_t matmul_sliced(const MatmulPlan *plan, const MatmulQueue *queue) {
  return launch_fma<Sliced>(*plan, *queue);
}
