// The reduction, scan and softmax kernels, instantiated for float32.
#include "kernels/reduce/scan.cuh"
#include "kernels/reduce/softmax.cuh"

template cudaError_t launch_reduce_of<float>(const ReducePlan &, void *, cudaStream_t);
template cudaError_t launch_scan_of<float>(const ScanPlan &, void *, cudaStream_t);
template cudaError_t launch_softmax_of<float>(const SoftmaxPlan &, void *, cudaStream_t);
