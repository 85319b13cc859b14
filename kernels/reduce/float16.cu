// The reduction, scan and softmax kernels, instantiated for float16.
#include "kernels/reduce/scan.cuh"
#include "kernels/reduce/softmax.cuh"

template cudaError_t launch_reduce_of<__half>(const ReducePlan &, void *, cudaStream_t);
template cudaError_t launch_scan_of<__half>(const ScanPlan &, void *, cudaStream_t);
template cudaError_t launch_softmax_of<__half>(const SoftmaxPlan &, void *, cudaStream_t);
