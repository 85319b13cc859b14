// The elementwise kernels, instantiated for float64.
#include "kernels/map/map.cuh"

template cudaError_t launch_map_of<double>(const MapPlan &, Fault *, cudaStream_t);
