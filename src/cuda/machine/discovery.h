// Which GPUs this process may use, and what CUDA calls them.
#pragma once

#include <cuda_runtime_api.h>

#include "core/device/gpus.h"

// Initialises the driver, creates no context, and says why if the device cannot be used.
Status cuda_ordinal(const Device *device, int *ordinal);

// Fails, naming fork, in a child forked after CUDA started. Cheap enough for every call.
Status cuda_check_fork(void);

// Says why `error` kept a context from being created on the device, with the remedy.
Status cuda_explain_start(const Device *device, int error);

// CUDA's number for the device if the driver has been initialised and shows it, and otherwise -1.
int cuda_known_ordinal(const Device *device);

// What CUDA says of such a device, if it has an answer.
int cuda_known_attribute(const Device *device, enum cudaDeviceAttr name, int otherwise);

// Whether the driver has been initialised and shows GPUs, but not this one.
bool cuda_hides(const Device *device);

// Initialises the driver. False, with the reason, if it shows no GPU.
bool cuda_driver_works(Problem *why);
