#include "cuda/ops/matmul/tma.h"

#include "cuda/driver.h"
#include "kernels/matmul/launchers.h"

// What one TMA load fetches, in elements along memory and across it.
typedef struct {
  CUtensorMapDataType type;
  uint32_t along, across;
} Box;

static Box box_for(const MatmulPlan *plan, MatmulKernel kernel, int lines, bool along_k) {
  if (kernel == KERNEL_DIRECT || kernel == KERNEL_TF32) {
    // TMA rounds to tf32, where the tensor cores would truncate.
    return (Box){kernel == KERNEL_TF32 ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32
                                       : CU_TENSOR_MAP_DATA_TYPE_UINT16,
                 MATMUL_BOX_ROW_BYTES / dtype_size(plan->dtype), MATMUL_BOX_ROWS};
  }
  return along_k ? (Box){CU_TENSOR_MAP_DATA_TYPE_FLOAT32, MATMUL_WIDE_DEPTH, lines}
                 : (Box){CU_TENSOR_MAP_DATA_TYPE_FLOAT32, lines + MATMUL_WIDE_MARGIN,
                         MATMUL_WIDE_DEPTH};
}

static CUresult describe(CUtensorMap *map, const MatmulPlan *plan, const Matrix *matrix,
                         int64_t rows, int64_t columns, Box box) {
  if (matrix_alignment(matrix, plan->dtype) < 16) return CUDA_SUCCESS;
  int64_t along = matrix->transposed ? rows : columns, across = matrix->transposed ? columns : rows;
  bool is_batch = matrix->batch_stride != 0;
  size_t size = dtype_size(plan->dtype);
  cuuint64_t sizes[] = {along, across, is_batch ? plan->batch : 1};
  cuuint64_t stride_bytes[] = {size * matrix->leading,
                               size * (is_batch ? matrix->batch_stride : across * matrix->leading)};
  const cuuint32_t box_sizes[] = {box.along, box.across, 1}, every_element[] = {1, 1, 1};
  CUtensorMapSwizzle swizzle =
      box.along * size == 128 ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_NONE;
  return driver.cuTensorMapEncodeTiled(map, box.type, 3, matrix->data, sizes, stride_bytes,
                                       box_sizes, every_element, CU_TENSOR_MAP_INTERLEAVE_NONE,
                                       swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                                       CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

Status tma_describe(const Device *device, const MatmulPlan *plan, const MatmulChoice *choice,
                    CUtensorMap maps[2]) {
  int lines[] = {MATMUL_TILE, MATMUL_TILE};
  if (choice->kernel == KERNEL_WIDE) lines[!choice->tiling.transposed] = choice->tiling.columns;
  CUresult result = describe(&maps[0], plan, &plan->a, plan->m, plan->k,
                             box_for(plan, choice->kernel, lines[0], !plan->a.transposed));
  if (result == CUDA_SUCCESS)
    result = describe(&maps[1], plan, &plan->b, plan->k, plan->n,
                      box_for(plan, choice->kernel, lines[1], plan->b.transposed));
  return cuda_check(device, (cudaError_t)result, "describing a product's operands");
}
