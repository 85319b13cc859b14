// The CUDA driver API, for what the runtime cannot do. It is opened at first use, since a machine
// may have no driver. The driver and the runtime give an error the same number.
#pragma once

#include <cuda.h>

#include "core/base/status.h"

#define DRIVER_FUNCTIONS(X) \
  X(cuCtxGetCurrent)        \
  X(cuCtxSetCurrent)        \
  X(cuDeviceGet)            \
  X(cuDeviceGetUuid_v2)     \
  X(cuDriverGetVersion)     \
  X(cuFuncGetAttribute)     \
  X(cuFuncSetAttribute)     \
  X(cuLaunchKernel)         \
  X(cuLaunchKernelEx)       \
  X(cuModuleGetFunction)    \
  X(cuModuleLoadData)       \
  X(cuModuleUnload)         \
  X(cuTensorMapEncodeTiled)

#define DRIVER_POINTER(name) __typeof__(name) *name;
typedef struct {
  DRIVER_FUNCTIONS(DRIVER_POINTER)
} Driver;

// Valid after `driver_load`, which starting a GPU calls.
extern Driver driver;
Status driver_load(void);

// Neither of these initialises the driver, so a later fork can still use CUDA.

// The newest CUDA that the driver runs, as 12020 for 12.2. It is 0 with no driver or the stub.
int driver_cuda_version(void);

typedef struct {
  char path[256];   // empty if there is none
  char release[32]; // "580.65.06", where the file is named for it, as WSL's is not
} DriverFile;
DriverFile driver_file(void);
