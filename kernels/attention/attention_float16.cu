// Attention's kernels, instantiated for float16.
#include "kernels/attention/kernels.cuh"

template Kernels attention_kernels<half, 64>();
template Kernels attention_kernels<half, 128>();
