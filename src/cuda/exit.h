#pragma once

#include "core/device/device.h"

// At exit cuBLAS unloads its kernels, and waits for all the GPU's queued work to do so. After this
// call, a process that fails (as it does on Ctrl-C) while the device is busy ends without that.
// It does nothing in a host program, or outside the main thread.
void cuda_hasten_failed_exit(const Device *device);
