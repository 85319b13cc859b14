// The size of a warp, and its lanes.
#pragma once

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = ~0U;

// In a block whose rows are whole warps.
__device__ inline int own_lane() { return threadIdx.x % WARP; }
