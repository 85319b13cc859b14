// The elementwise kernels, instantiated for the integer dtypes.
#include "kernels/map/map.cuh"

template cudaError_t launch_map_of<int64_t>(const MapPlan &, Fault *, cudaStream_t);
template cudaError_t launch_map_of<int32_t>(const MapPlan &, Fault *, cudaStream_t);
template cudaError_t launch_map_of<uint8_t>(const MapPlan &, Fault *, cudaStream_t);
