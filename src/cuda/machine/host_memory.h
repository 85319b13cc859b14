// GPUs whose memory Linux manages. An integrated GPU (GB10, Jetson) uses the host's memory, and a
// GH200's is a NUMA node of the host. On both, CUDA and NVML count the page cache as used, though
// Linux gives it up on demand.
#pragma once

#include "core/device/gpus.h"

bool is_integrated(const Identity *gpu);
Capacity host_capacity(void);

// What could be allocated, given what CUDA or NVML calls free. On other GPUs it is the same.
size_t free_with_page_cache(const Device *device, size_t free, size_t total);
