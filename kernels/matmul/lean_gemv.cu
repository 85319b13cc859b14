// Up to 8 rows by a matrix, as in decoding.
#include "kernels/matmul/lean.cuh"

template <typename Stored>
static cudaError_t launch_gemv(const MatmulPlan &plan, const MatmulQueue &queue) {
  auto p = lean_product_of<Stored>(plan, queue.tiling);
  using Along = LeanShape<Stored, MATMUL_THIN_ROWS, MATMUL_LEAN_SIDE / 2, 8, 3, 3>;
  using Across = LeanShape<Stored, MATMUL_THIN_ROWS, MATMUL_LEAN_SIDE, 8, 2, 2>;
  return p.b.along_k ? launch_lean<Along, true, true>(p, plan.batch, queue)
                     : launch_lean<Across, true, false>(p, plan.batch, queue);
}

cudaError_t matmul_gemv(const MatmulPlan *plan, const MatmulQueue *queue) {
  switch (plan->dtype) {
  case DTYPE_FLOAT32: return launch_gemv<float>(*plan, *queue);
  case DTYPE_FLOAT16: return launch_gemv<half>(*plan, *queue);
  default: return launch_gemv<nv_bfloat16>(*plan, *queue);
  }
}
