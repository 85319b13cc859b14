// Large float32 products whose data the guard keeps off the tensor cores.
#include "kernels/matmul/packed.cuh"

#include "kernels/matmul/fma.cuh"

struct Fallback : FmaShape<float, 64, 128, 64, 32, 32> {
  static constexpr bool is_fallback = true, is_built = HOPPER_CODE;
};

cudaError_t multiply_add_if_wanted(const MatmulPlan &plan, const MatmulQueue &queue,
                                   const int *wanted) {
  return launch_fma<Fallback>(plan, queue, wanted);
}
