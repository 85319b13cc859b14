// The matrix product on a GPU.
#pragma once

#include "core/device/backend.h"

extern const Operation cuda_matmul;

// The name of the kernel that this MatmulPlan takes, given its scratch.
const char *cuda_matmul_kernel(const Device *device, const void *plan);
