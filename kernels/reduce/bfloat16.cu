// The reduction, scan and softmax kernels, instantiated for bfloat16.
#include "kernels/reduce/scan.cuh"
#include "kernels/reduce/softmax.cuh"

template cudaError_t launch_reduce_of<__nv_bfloat16>(const ReducePlan &, void *, cudaStream_t);
template cudaError_t launch_scan_of<__nv_bfloat16>(const ScanPlan &, void *, cudaStream_t);
template cudaError_t launch_softmax_of<__nv_bfloat16>(const SoftmaxPlan &, void *, cudaStream_t);
