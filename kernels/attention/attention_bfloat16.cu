// Attention's kernels, instantiated for bfloat16.
#include "kernels/attention/kernels.cuh"

template Kernels attention_kernels<nv_bfloat16, 64>();
template Kernels attention_kernels<nv_bfloat16, 128>();
