// The driver's calls for code that is compiled while a program runs. As in kernels.c, a launch is
// checked and logged, but does not run.
#include <elf.h>
#include <stdlib.h>
#include <string.h>

#include "machine.h"

enum { MOST_MODULES = 1024 };

// A module's one function has the module's own address.
static struct CUmod_st {
  int gpu, max_shared;
  bool unloaded;
  unsigned char *image; // NULL for PTX
  char name[256];
  uint16_t parameter_bytes[MOST_PARAMETERS];
} modules[MOST_MODULES];
static int module_count;

static cudaError_t check_loaded(CUmodule module) {
  if (!module->unloaded && module->gpu == current_gpu) return cudaSuccess;
  return VIOLATION(cudaErrorInvalidResourceHandle, "%s is unloaded, or not loaded on GPU %d",
                   module->name, current_gpu);
}

// The driver's errors have the runtime's numbers.
#define ENTER_DRIVER(need)                          \
  LOCKED;                                           \
  cudaError_t entered = enter_call(__func__, need); \
  if (entered) return (CUresult)entered

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  ENTER_DRIVER(NEEDS_CONTEXT);
  if (module_count == MOST_MODULES) abort();
  *module = &modules[module_count++];
  **module = (struct CUmod_st){current_gpu, .max_shared = 48 << 10};
  bool is_machine_code = strncmp(image, ELFMAG, SELFMAG) == 0;
  if (is_machine_code) (*module)->image = (unsigned char *)image;
  note("loadModule gpu=%d module=%d code=%s", current_gpu, module_count,
       is_machine_code ? "machine" : "ptx");
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  ENTER_DRIVER(NEEDS_CONTEXT);
  strncpy(module->name, name, sizeof module->name - 1);
  if (module->image) measure_parameters(module->image, name, module->parameter_bytes);
  *function = (CUfunction)module;
  return (CUresult)check_loaded(module);
}

CUresult cuModuleUnload(CUmodule module) {
  ENTER_DRIVER(RELEASES);
  cudaError_t error = check_loaded(module);
  module->unloaded = true;
  note("unloadModule gpu=%d module=%d", module->gpu, (int)(module - modules) + 1);
  return (CUresult)error;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function) {
  ENTER_DRIVER(NEEDS_CONTEXT);
  *value = attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024 : 0;
  return (CUresult)check_loaded((CUmodule)function);
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  ENTER_DRIVER(NEEDS_CONTEXT);
  if (attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
    ((CUmodule)function)->max_shared = value;
  return (CUresult)check_loaded((CUmodule)function);
}

CUresult cuLaunchKernel(CUfunction function, unsigned gridDimX, unsigned gridDimY,
                        unsigned gridDimZ, unsigned blockDimX, unsigned blockDimY,
                        unsigned blockDimZ, unsigned shared, CUstream stream, void **arguments,
                        void **extra __attribute__((unused))) {
  ENTER_DRIVER(NEEDS_CONTEXT);
  CUmodule module = (CUmodule)function;
  cudaError_t error = check_loaded(module);
  if (!error && shared > (unsigned)module->max_shared)
    error = VIOLATION(cudaErrorInvalidValue, "%s did not ask for that much shared memory",
                      module->name);
  if (error) return (CUresult)error;
  return (CUresult)launch_measured(module->name, module->parameter_bytes,
                                   (dim3){gridDimX, gridDimY, gridDimZ},
                                   (dim3){blockDimX, blockDimY, blockDimZ}, arguments, stream);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **arguments,
                          void **extra) {
  return cuLaunchKernel(function, config->gridDimX, config->gridDimY, config->gridDimZ,
                        config->blockDimX, config->blockDimY, config->blockDimZ,
                        config->sharedMemBytes, config->hStream, arguments, extra);
}

// NVRTC looks for the driver's cache of compiled code, and does without when this fails.
CUresult cuGetExportTable(const void **ppExportTable __attribute__((unused)),
                          const CUuuid *pExportTableId __attribute__((unused))) {
  return CUDA_ERROR_NOT_SUPPORTED;
}
