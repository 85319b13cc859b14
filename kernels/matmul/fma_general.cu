// The products that nothing else can take: any dtype, any size and any GPU, at modest speed.
#include "kernels/matmul/fma.cuh"

template <typename Stored> struct General : FmaShape<Stored, 16, 32, 32, 16, 8> {
  static constexpr int stages = 2;
  static constexpr bool copies_vectors = false;
};

cudaError_t matmul_general(const MatmulPlan *plan, const MatmulQueue *queue) {
  return with_float_dtype(plan->dtype, [&](auto tag) {
    return launch_fma<General<typename decltype(tag)::Type>>(*plan, *queue);
  });
}
