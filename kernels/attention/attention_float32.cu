// Attention's kernels, instantiated for float32.
#include "kernels/attention/kernels.cuh"

template Kernels attention_kernels<float, 64>();
template Kernels attention_kernels<float, 128>();
