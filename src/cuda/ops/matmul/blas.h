// Products through cuBLASLt, which is opened at first use.
#pragma once

#include <cublasLt.h>

#include "core/device/backend.h"
#include "core/device/gpus.h"
#include "core/plans/matmul.h"

typedef struct {
  bool exists; // false where cuBLASLt has nothing that is right for this product
  size_t workspace_bytes;
  cublasLtMatmulAlgo_t algorithm;
} BlasMethod;

// The fastest method that keeps the accuracy promise. Results are cached.
Status blas_find(const Device *device, const MatmulPlan *plan, bool may_use_workspace,
                 BlasMethod *method);
Status blas_run(const Launch *launch, const MatmulPlan *plan, const BlasMethod *method);

// Fills in the fields about cuBLAS.
void blas_examine(Installation *installation);
