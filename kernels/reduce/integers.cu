// The reduction and scan kernels, instantiated for the integer dtypes.
#include "kernels/reduce/scan.cuh"

template cudaError_t launch_reduce_of<int64_t>(const ReducePlan &, void *, cudaStream_t);
template cudaError_t launch_reduce_of<int32_t>(const ReducePlan &, void *, cudaStream_t);
template cudaError_t launch_reduce_of<uint8_t>(const ReducePlan &, void *, cudaStream_t);
template cudaError_t launch_scan_of<int64_t>(const ScanPlan &, void *, cudaStream_t);
template cudaError_t launch_scan_of<int32_t>(const ScanPlan &, void *, cudaStream_t);
template cudaError_t launch_scan_of<uint8_t>(const ScanPlan &, void *, cudaStream_t);
