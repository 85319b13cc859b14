#include "kernels/attention/kernels.cuh"

template Kernels attention_kernels<half, 64>();
template Kernels attention_kernels<half, 128>();
