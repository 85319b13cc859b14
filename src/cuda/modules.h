// The CUDA modules of this build: whether a GPU has machine code or PTX, and loading them eagerly.
#pragma once

#include "core/device/device.h"

// The best that this build has for a GPU.
typedef enum { CODE_NONE, CODE_PTX, CODE_MACHINE } Code;
Code cuda_code_for(int capability);

// CUDA loads a file's kernels at the first launch of one, and blocks until the GPU is idle to do
// so. This loads them all while it is idle still. The device is current.
Status cuda_load_modules(const Device *device, int capability);
