// Small float32 products.
#include "kernels/matmul/lean.cuh"

using Shape = LeanShape<float, MATMUL_LEAN_SIDE, MATMUL_LEAN_SIDE, 4, 1, 3>;

cudaError_t matmul_lean(const MatmulPlan *plan, const MatmulQueue *queue) {
  static constexpr decltype(&launch_lean<Shape, true, true>) launchers[2][2] = {
      {launch_lean<Shape, false, false>, launch_lean<Shape, false, true>},
      {launch_lean<Shape, true, false>, launch_lean<Shape, true, true>}};
  auto p = lean_product_of<float>(*plan, queue->tiling);
  return launchers[p.a.along_k][p.b.along_k](p, plan->batch, *queue);
}
