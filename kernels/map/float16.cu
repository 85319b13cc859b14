// The elementwise kernels, instantiated for float16.
#include "kernels/map/map.cuh"

template cudaError_t launch_map_of<__half>(const MapPlan &, Fault *, cudaStream_t);
