// Prints the choice for each argument, which describes a product of contiguous matrices and a GPU.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "cuda/ops/matmul/choice.h"

enum {
  DTYPE,
  TF32,
  BATCH,
  M,
  N,
  K,
  OFFSET,
  CAPABILITY,
  MULTIPROCESSORS,
  HOPPER,
  FLOAT64,
  SCRATCH,
  FIELDS
};

int main(int count, char **arguments) {
  static _Alignas(256) char memory[256];
  for (int i = 1; i < count; i++) {
    int64_t f[FIELDS];
    for (int field = 0; field < FIELDS; field++)
      f[field] = strtoll(arguments[i], &arguments[i], 10);
    MatmulPlan plan = {(Dtype)f[DTYPE],
                       (Precision)f[TF32],
                       f[BATCH],
                       f[M],
                       f[N],
                       f[K],
                       1,
                       0,
                       {memory + f[OFFSET], f[K]},
                       {memory, f[N]},
                       {memory, f[N]}};
    MatmulResources gpu = {(int)f[CAPABILITY], (int)f[MULTIPROCESSORS], f[HOPPER], f[FLOAT64],
                           f[SCRATCH]};
    for (int size = 2; size <= MATMUL_LARGEST_CLUSTER; size++)
      gpu.clusters[size] = gpu.multiprocessors / 16 * (16 / size);
    MatmulChoice choice = matmul_choose(&plan, &gpu);
    printf("%s %" PRId64 " %" PRId64 " %" PRId64 " %" PRId64 " %d %d\n",
           matmul_kernel_name(choice.kernel), choice.batch, choice.m, choice.n,
           choice.tiling.split_length, choice.avoids_workspace, choice.tiling.clustered);
  }
  return 0;
}
