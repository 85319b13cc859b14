// The elementwise kernels, instantiated for bfloat16.
#include "kernels/map/map.cuh"

template cudaError_t launch_map_of<__nv_bfloat16>(const MapPlan &, Fault *, cudaStream_t);
