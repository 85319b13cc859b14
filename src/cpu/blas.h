// Products of float32 or float64 matrices with 32-bit sizes, by OpenBLAS on this module's threads.
#pragma once

#include "core/plans/matmul.h"

Status blas_load(void);
// The plan has no bias.
void blas_multiply(const MatmulPlan *plan);
