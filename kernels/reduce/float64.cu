// The reduction, scan and softmax kernels, instantiated for float64.
#include "kernels/reduce/scan.cuh"
#include "kernels/reduce/softmax.cuh"

template cudaError_t launch_reduce_of<double>(const ReducePlan &, void *, cudaStream_t);
template cudaError_t launch_scan_of<double>(const ScanPlan &, void *, cudaStream_t);
template cudaError_t launch_softmax_of<double>(const SoftmaxPlan &, void *, cudaStream_t);
