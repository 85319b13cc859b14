// The elementwise kernels, instantiated for float32.
#include "kernels/map/map.cuh"

template cudaError_t launch_map_of<float>(const MapPlan &, Fault *, cudaStream_t);
