// Which kernel a product takes: a function of its shape and the GPU alone, with no CUDA in it.
#pragma once

#include "core/plans/matmul.h"

typedef enum {
  KERNEL_CUBLAS,
  KERNEL_SPLIT,   // float32 as sums of 16-bit parts, on the tensor cores
  KERNEL_ALIGNED, // 16-bit operands copied into alignment, on the tensor cores
  KERNEL_DIRECT,  // aligned 16-bit operands read in place, on the tensor cores, in 64×64 tiles
  KERNEL_PAIRED,  // the same in pairs of 128×256 tiles
  KERNEL_TF32,    // the same for float32 at tf32's precision, in 64×128 tiles
  KERNEL_SLICED,  // float32 summed in float64, in 16×32 tiles, whose warps share out k
  KERNEL_TILED,   // the same in 32×64 tiles
  KERNEL_GENERAL, // the same for any dtype and size
} MatmulKernel;

typedef struct {
  int capability; // 90 for compute capability 9.0
  int multiprocessors;
  bool runs_hopper_code; // this build has sm_90a code, and the GPU runs it
  bool has_fast_float64;
  bool has_scratch;
} MatmulResources;

typedef struct {
  MatmulKernel kernel;
  // The product is done in panels of at most this size, one after another, to bound the scratch.
  int64_t batch, m, n;
  // Sections of k, of this length, are done side by side and then added, to fill the GPU.
  int64_t section_length;
  bool avoids_workspace; // cuBLAS should not cut k itself
} MatmulChoice;

MatmulChoice matmul_choose(const MatmulPlan *plan, MatmulResources gpu);
const char *matmul_kernel_name(MatmulKernel kernel);
