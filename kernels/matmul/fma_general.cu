// The products that nothing else can take: any dtype, any size and any GPU, at modest speed.
#include "kernels/matmul/fma.cuh"

template <typename Stored, typename Result_> struct General : FmaShape<Stored, 16, 32, 32, 16, 8> {
  using Result = Result_;
  static constexpr int stages = 2;
  static constexpr bool copies_vectors = false;
};

cudaError_t matmul_general(const MatmulPlan *plan, const MatmulQueue *queue) {
  return with_product_types(*plan, [&](auto stored, auto result) {
    using Shape = General<typename decltype(stored)::Type, typename decltype(result)::Type>;
    return launch_fma<Shape>(*plan, *queue);
  });
}
