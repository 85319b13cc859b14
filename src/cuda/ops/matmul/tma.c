#include "cuda/ops/matmul/tma.h"

#include "cuda/driver.h"
#include "kernels/matmul/launchers.h"

static CUresult describe(CUtensorMap *map, const MatmulPlan *plan, const Matrix *matrix,
                         int64_t rows, int64_t columns) {
  int64_t along = matrix->transposed ? rows : columns, across = matrix->transposed ? columns : rows;
  bool is_batch = matrix->batch_stride != 0;
  size_t size = dtype_size(plan->dtype);
  cuuint64_t sizes[] = {along, across, is_batch ? plan->batch : 1};
  cuuint64_t stride_bytes[] = {size * matrix->leading,
                               size * (is_batch ? matrix->batch_stride : across * matrix->leading)};
  const cuuint32_t box[] = {MATMUL_BOX_ROW_BYTES / size, MATMUL_BOX_ROWS, 1};
  const cuuint32_t every_element[] = {1, 1, 1};
  // The copy engine rounds to tf32, where the tensor cores would truncate.
  CUtensorMapDataType type =
      size == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16 : CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
  return driver.cuTensorMapEncodeTiled(
      map, type, 3, matrix->data, sizes, stride_bytes, box, every_element,
      CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
      CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

Status boxes_describe(const Device *device, const MatmulPlan *plan, CUtensorMap maps[2]) {
  CUresult result = describe(&maps[0], plan, &plan->a, plan->m, plan->k);
  if (result == CUDA_SUCCESS) result = describe(&maps[1], plan, &plan->b, plan->k, plan->n);
  return cuda_check(device, (cudaError_t)result, "describing a product's operands");
}
