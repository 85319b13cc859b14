// float32 products of middling size.
#include "kernels/matmul/fma.cuh"

struct Tiled : FmaShape<float, 32, 64, 64, 32, 32> {};

cudaError_t matmul_tiled(const MatmulPlan *plan, const MatmulQueue *queue) {
  return launch_fma<Tiled>(*plan, *queue);
}
