// Which kernel a product takes: a function of its shape and the GPU alone, with no CUDA in it.
#pragma once

#include "core/plans/matmul.h"
#include "kernels/matmul/tiling.h"

typedef enum {
  KERNEL_CUBLAS,
  KERNEL_SPLIT,     // float32 packed as two float16 parts, on the tensor cores
  KERNEL_WIDE,      // float32 read in place as three bfloat16 parts, on the tensor cores
  KERNEL_ALIGNED,   // 16-bit operands copied into alignment, on the tensor cores
  KERNEL_DIRECT,    // aligned 16-bit operands read in place, on the tensor cores, in 64×64 tiles
  KERNEL_TF32,      // the same for float32 at tf32's precision, in 64×128 tiles
  KERNEL_SLICED,    // float32 summed in float64, in 16×32 tiles, whose warps share out k
  KERNEL_TILED,     // the same in 32×64 tiles
  KERNEL_GENERAL,   // the same for any dtype and size
  KERNEL_THIN,      // float32 with a few rows or columns, by float32 multiply-adds
  KERNEL_GEMV,      // a few aligned rows or columns, read straight into mma.sync's fragments
  KERNEL_LEAN,      // the same for small float32 products, in 32×32 tiles
  KERNEL_REALIGNED, // cuBLAS on aligned copies of one 16-bit operand, in panels that may cut k
  KERNEL_SHALLOW,   // as KERNEL_WIDE, for a k so short that 128 columns of b stay in shared memory
} MatmulKernel;

typedef struct {
  int capability; // 90 for compute capability 9.0
  int multiprocessors;
  bool runs_sm90_code; // this build has sm_90a code, and the GPU runs it
  bool has_fast_float64;
  bool has_scratch;
  int clusters[MATMUL_LARGEST_CLUSTER + 1]; // by their size: how many of `wide` run at once
} MatmulResources;

typedef struct {
  MatmulKernel kernel;
  // The product is done in panels of at most this size, one after another, to bound the scratch.
  int64_t batch, m, n;
  MatmulTiling tiling;
  bool avoids_workspace; // cuBLAS should not cut k itself
} MatmulChoice;

MatmulChoice matmul_choose(const MatmulPlan *plan, const MatmulResources *gpu);
const char *matmul_kernel_name(MatmulKernel kernel);
